// Matrix multiply, step 6: each core computes its own band of rows.
// Build: cc -O2 -g -mavx2 -mfma 6-threads.c -o 6-threads -pthread
#include <immintrin.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdio.h>
#include <unistd.h>

enum { N = 1320 };

static alignas(64) double a[N][N], b[N][N], c[N][N];

struct band {
    pthread_t thread;
    int first, end;
};

__attribute__((noinline)) void multiply(int first, int end) {
    for (int i = first; i < end; i++)
        for (int k = 0; k < N; k++) {
            __m256d factor = _mm256_set1_pd(a[i][k]);
            for (int j = 0; j < N; j += 4) {
                __m256d sum = _mm256_load_pd(&c[i][j]);
                sum = _mm256_fmadd_pd(factor, _mm256_load_pd(&b[k][j]), sum);
                _mm256_store_pd(&c[i][j], sum);
            }
        }
}

static void *multiply_band(void *argument) {
    struct band *band = argument;
    multiply(band->first, band->end);
    return NULL;
}

int main(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            a[i][j] = (i + 2 * j) % 7;
            b[i][j] = (3 * i + j) % 5;
        }

    int cores = sysconf(_SC_NPROCESSORS_ONLN);
    struct band bands[cores];
    for (int i = 0; i < cores; i++) {
        bands[i] = (struct band){.first = N * i / cores, .end = N * (i + 1) / cores};
        if (pthread_create(&bands[i].thread, NULL, multiply_band, &bands[i]))
            return 1;
    }
    for (int i = 0; i < cores; i++)
        pthread_join(bands[i].thread, NULL);

    double checksum = 0;
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            checksum += c[i][j] * ((i + j) % 3);
    printf("%.0f\n", checksum);
    return 0;
}
