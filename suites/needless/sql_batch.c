// Turns meter readings into multi-row SQL INSERT statements.
// Build: cc -O2 -g sql_batch.c -o sql_batch
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 30000, BATCHES = 25 };

struct reading {
    unsigned meter, minute, watts;
};

static char *put_number(char *out, unsigned value) {
    char digits[10];
    int n = 0;
    do {
        digits[n++] = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    while (n)
        *out++ = digits[--n];
    return out;
}

static void format_row(char *out, const struct reading *r, char terminator) {
    *out++ = '(';
    out = put_number(out, r->meter);
    *out++ = ',';
    out = put_number(out, r->minute);
    *out++ = ',';
    out = put_number(out, r->watts);
    *out++ = ')';
    *out++ = terminator;
    *out = '\0';
}

static void build_insert(char *sql, const struct reading *rows, int count) {
    char row[48];
    strcpy(sql, "INSERT INTO readings (meter, minute, watts) VALUES ");
    for (int i = 0; i < count; i++) {
        format_row(row, &rows[i], i + 1 < count ? ',' : ';');
        strcat(sql, row);
    }
}

int main(void) {
    static struct reading rows[ROWS];
    char *sql = malloc(ROWS * 48 + 64);
    if (!sql)
        return 1;
    uint32_t seed = 7, sum = 0;
    for (int b = 0; b < BATCHES; b++) {
        for (int i = 0; i < ROWS; i++) {
            seed = seed * 1664525u + 1013904223u;
            rows[i] = (struct reading){100000 + i, 28000000 + b, 1000 + (seed >> 20)};
        }
        build_insert(sql, rows, ROWS);
        for (const char *p = sql; *p; p++)
            sum = sum * 31 + (unsigned char)*p;
    }
    printf("%08x\n", sum);
    free(sql);
    return 0;
}
