// Matrix multiply, step 1: as in the textbook. The inner loop walks down a column of b.
// Build: cc -O2 -g -fno-tree-vectorize 1-textbook.c -o 1-textbook
#include <stdalign.h>
#include <stdio.h>

enum { N = 1320 };

static alignas(64) double a[N][N], b[N][N], c[N][N];

__attribute__((noinline)) void multiply(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            for (int k = 0; k < N; k++)
                c[i][j] += a[i][k] * b[k][j]; // <- slow here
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
