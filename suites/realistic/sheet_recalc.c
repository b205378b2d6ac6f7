// Recalculates a spreadsheet whose formulas each combine two cells of the row above.
// Build: cc -O2 -g sheet_recalc.c -o sheet_recalc
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { COLUMNS = 1024, ROWS = 48 };
enum { EDITS = 3000 };
enum op { ADD, SUB, MUL, XOR, MIN, MAX, MEAN, SCALE, PERCENT, NEGATE, OP_COUNT };

struct formula {
    uint16_t op, column, left, right;
};

static struct formula formulas[ROWS][COLUMNS];
static uint32_t inputs[COLUMNS], cells[2][COLUMNS];

__attribute__((noinline)) void eval_row(const struct formula *f, size_t n, const uint32_t *above,
                                        uint32_t *row) {
    for (size_t i = 0; i < n; i++) {
        uint32_t a = above[f[i].left], b = above[f[i].right], value;
        switch (f[i].op) {
        case ADD: value = a + b; break;
        case SUB: value = a - b; break;
        case MUL: value = a * (b | 1); break;
        case XOR: value = a ^ b; break;
        case MIN: value = a < b ? a : b; break;
        case MAX: value = a > b ? a : b; break;
        case MEAN: value = (a >> 1) + (b >> 1); break;
        case SCALE: value = a * 12 + b; break;
        case PERCENT: value = a / 100 + b; break;
        case NEGATE: value = -a; break;
        default: abort();
        }
        row[f[i].column] = value;
    }
}

int main(void) {
    srand(7);
    for (int r = 0; r < ROWS; r++) {
        for (int c = 0; c < COLUMNS; c++) {
            struct formula *f = &formulas[r][c];
            f->op = rand() % OP_COUNT;
            f->column = c;
            f->left = rand() % COLUMNS;
            f->right = rand() % COLUMNS;
        }
    }
    uint64_t checksum = 0;
    for (int edit = 0; edit < EDITS; edit++) {
        int column = rand() % COLUMNS;
        inputs[column] = rand();
        const uint32_t *above = inputs;
        for (int r = 0; r < ROWS; r++) {
            eval_row(formulas[r], COLUMNS, above, cells[r & 1]);
            above = cells[r & 1];
        }
        checksum = checksum * 31 + above[column];
    }
    printf("%llu\n", (unsigned long long)checksum);
    return 0;
}
