// Steers two drone swarms by a soft potential between every pair of opposing drones.
// Build: cc -O3 -g -march=haswell -ffast-math swarm_spacing.c -o swarm_spacing
#include <math.h>
#include <stdint.h>
#include <stdio.h>

enum { DRONES = 1024, STEPS = 6000 };

struct swarm {
    _Alignas(32) float x[DRONES];
    float y[DRONES];
};

static struct swarm red, blue;
static _Alignas(32) float push_x[DRONES], push_y[DRONES];

static void scatter(struct swarm *s, uint32_t seed) {
    for (int i = 0; i < DRONES; i++) {
        seed = seed * 1664525u + 1013904223u;
        s->x[i] = (float)(seed >> 16) / 65536.0f;
        seed = seed * 1664525u + 1013904223u;
        s->y[i] = (float)(seed >> 16) / 65536.0f;
    }
}

static void steer(struct swarm *restrict own, const struct swarm *restrict other) {
    for (int i = 0; i < DRONES; i++)
        push_x[i] = push_y[i] = 0;
    for (int j = 0; j < DRONES; j++) {
        float ox = other->x[j], oy = other->y[j];
        for (int i = 0; i < DRONES; i++) {
            float dx = own->x[i] - ox, dy = own->y[i] - oy;
            float w = fmaxf(2.0f - dx * dx - dy * dy, 0.0f);
            w = w * w * (w - 1.7f);
            push_x[i] += w * dx;
            push_y[i] += w * dy;
        }
    }
    for (int i = 0; i < DRONES; i++) {
        own->x[i] += 1e-7f * push_x[i];
        own->y[i] += 1e-7f * push_y[i];
    }
}

int main(void) {
    scatter(&red, 1);
    scatter(&blue, 2);
    for (int step = 0; step < STEPS; step++) {
        steer(&red, &blue);
        steer(&blue, &red);
    }
    double spread = 0;
    for (int i = 0; i < DRONES; i++)
        spread += fabsf(red.x[i] - blue.x[i]) + fabsf(red.y[i] - blue.y[i]);
    printf("%.2f\n", spread);
    return 0;
}
