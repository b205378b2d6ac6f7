// Each function's comment lists the data that it touches.
#include <stdatomic.h>
#include <stddef.h>

struct point { float x, y, z; };
typedef struct { long id; struct point at; char name[44]; double mass; } body;
struct node { int key; struct node *next; body *owner; };
struct header { long count; };
struct counters { _Atomic long hits; _Atomic long misses; };
struct matrix { size_t rows; double *cells; };

body bodies[1000];
struct counters totals[8];

// use_array: body::mass body::at.y
double use_array(const body *all, size_t count) {
    double sum = 0;
    for (size_t index = 0; index < count; index++) sum += all[index].mass * all[index].at.y;
    return sum;
}

// use_list: node::next node::owner body::id
long use_list(const struct node *first) {
    long sum = 0;
    for (; first; first = first->next) sum += first->owner->id;
    return sum;
}

// use_global: body::at.z
float use_global(void) {
    float sum = 0;
    for (int index = 0; index < 1000; index++) sum += bodies[index].at.z;
    return sum;
}

// use_atomic: counters::misses
void use_atomic(struct counters *mine) { atomic_fetch_add(&mine->misses, 1); }

// use_cells: matrix::cells
double use_cells(const struct matrix *from, size_t index) { return from->cells[index]; }

// What follows a header is not another header.
// use_beyond: header::count
long use_beyond(const struct header *start) { return start->count + ((const int *)start)[5]; }

int main(void) { return 0; }
