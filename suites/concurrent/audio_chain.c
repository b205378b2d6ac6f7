// Synthesises a tone, adds room ambience and measures the level of the result.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FRAMES = 2048, TAPS = 2048, BLOCKS = 800, DEPTH = 4 };

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    float *items[DEPTH];
    int head, count;
};

static struct queue dry = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
static struct queue wet = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
static float impulse[TAPS], history[TAPS + FRAMES];

static void queue_put(struct queue *q, float *block) {
    pthread_mutex_lock(&q->lock);
    while (q->count == DEPTH)
        pthread_cond_wait(&q->changed, &q->lock);
    q->items[(q->head + q->count++) % DEPTH] = block;
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->lock);
}

static float *queue_get(struct queue *q) {
    pthread_mutex_lock(&q->lock);
    while (q->count == 0)
        pthread_cond_wait(&q->changed, &q->lock);
    float *block = q->items[q->head];
    q->head = (q->head + 1) % DEPTH;
    q->count--;
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->lock);
    return block;
}

static void apply_reverb(float *block) {
    memmove(history, history + FRAMES, TAPS * sizeof(float));
    memcpy(history + TAPS, block, FRAMES * sizeof(float));
    for (int i = 0; i < FRAMES; i++) {
        float sum = 0;
        for (int t = 0; t < TAPS; t++)
            sum += impulse[t] * history[TAPS + i - t];
        block[i] = sum;
    }
}

static void *oscillator(void *arg) {
    for (int b = 0; b < BLOCKS; b++) {
        float *block = malloc(FRAMES * sizeof(float));
        if (!block)
            break;
        for (int i = 0; i < FRAMES; i++)
            block[i] = (b * FRAMES + i) % 109 / 54.0f - 1;
        queue_put(&dry, block);
    }
    queue_put(&dry, NULL);
    return arg;
}

static void *effects(void *arg) {
    for (float *block; (block = queue_get(&dry));) {
        apply_reverb(block);
        queue_put(&wet, block);
    }
    queue_put(&wet, NULL);
    return arg;
}

int main(void) {
    pthread_t source, rack;
    double energy = 0;
    for (int t = 0; t < TAPS; t++)
        impulse[t] = 1.0f / (t + 8);
    pthread_create(&source, NULL, oscillator, NULL);
    pthread_create(&rack, NULL, effects, NULL);
    for (float *block; (block = queue_get(&wet)); free(block))
        for (int i = 0; i < FRAMES; i++)
            energy += block[i] * block[i];
    pthread_join(source, NULL);
    pthread_join(rack, NULL);
    printf("mean power %.4f\n", energy / BLOCKS / FRAMES);
    return 0;
}
