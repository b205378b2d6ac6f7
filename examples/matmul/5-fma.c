// Matrix multiply, step 5: one fused instruction both multiplies and adds.
// Build: cc -O2 -g -mavx2 -mfma 5-fma.c -o 5-fma
#include <immintrin.h>
#include <stdalign.h>
#include <stdio.h>

enum { N = 1320 };

static alignas(64) double a[N][N], b[N][N], c[N][N];

__attribute__((noinline)) void multiply(void) {
    for (int i = 0; i < N; i++)
        for (int k = 0; k < N; k++) {
            __m256d factor = _mm256_set1_pd(a[i][k]);
            for (int j = 0; j < N; j += 4) {
                __m256d sum = _mm256_load_pd(&c[i][j]);
                sum = _mm256_fmadd_pd(factor, _mm256_load_pd(&b[k][j]), sum);
                _mm256_store_pd(&c[i][j], sum);
            }
        }
}

int main(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            a[i][j] = (i + 2 * j) % 7;
            b[i][j] = (3 * i + j) % 5;
        }

    multiply();

    double checksum = 0;
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            checksum += c[i][j] * ((i + j) % 3);
    printf("%.0f\n", checksum);
    return 0;
}
