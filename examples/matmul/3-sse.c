// Matrix multiply, step 3: SSE2 works on two elements at a time.
// Build: cc -O2 -g -msse2 3-sse.c -o 3-sse
#include <immintrin.h>
#include <stdalign.h>
#include <stdio.h>

enum { N = 1320 };

static alignas(64) double a[N][N], b[N][N], c[N][N];

__attribute__((noinline)) void multiply(void) {
    for (int i = 0; i < N; i++)
        for (int k = 0; k < N; k++) {
            __m128d factor = _mm_set1_pd(a[i][k]);
            for (int j = 0; j < N; j += 2) {
                __m128d sum = _mm_load_pd(&c[i][j]);
                sum = _mm_add_pd(sum, _mm_mul_pd(factor, _mm_load_pd(&b[k][j])));
                _mm_store_pd(&c[i][j], sum);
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
