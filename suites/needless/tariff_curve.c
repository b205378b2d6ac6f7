// Prices hourly load profiles under a family of polynomial generation cost curves.
// Build: cc -O3 -g -march=haswell -ffast-math tariff_curve.c -o tariff_curve
#include <stdint.h>
#include <stdio.h>

enum { HOURS = 2048, TERMS = 6, SCENARIOS = 10000000 };

struct curve {
    float coefficient[TERMS];
    float cap;
};

static _Alignas(64) float load[HOURS];
static _Alignas(64) float worst[HOURS];

static float uniform(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (float)(int32_t)(*state >> 40) * 0x1p-24f;
}

static struct curve draw_curve(uint64_t *state) {
    struct curve c;
    for (int k = 0; k < TERMS; k++)
        c.coefficient[k] = uniform(state) - 0.25f;
    c.cap = 2.0f + uniform(state);
    return c;
}

static void price_scenario(const struct curve *c) {
    for (int h = 0; h < HOURS; h++) {
        float price = c->coefficient[0];
        for (int k = 1; k < TERMS; k++)
            price = price * load[h] + c->coefficient[k];
        price = price < c->cap ? price : c->cap;
        worst[h] = price > worst[h] ? price : worst[h];
    }
}

int main(void) {
    uint64_t state = 2024;
    for (int h = 0; h < HOURS; h++)
        load[h] = 0.2f + 0.8f * uniform(&state);
    for (int s = 0; s < SCENARIOS; s++) {
        struct curve c = draw_curve(&state);
        price_scenario(&c);
    }
    double exposure = 0;
    for (int h = 0; h < HOURS; h++)
        exposure += worst[h] * load[h];
    printf("%.3f\n", exposure);
    return 0;
}
