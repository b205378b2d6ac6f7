// Estimates the area of the Mandelbrot set by counting points on a grid.
#include <pthread.h>
#include <stdio.h>

enum { WIDTH = 2000, HEIGHT = 1600, LIMIT = 1800, WORKERS = 2 };

static pthread_mutex_t progress_lock = PTHREAD_MUTEX_INITIALIZER;
static int next_row;
static long inside;

static int claim_row(void) {
    pthread_mutex_lock(&progress_lock);
    int row = next_row < HEIGHT ? next_row++ : -1;
    pthread_mutex_unlock(&progress_lock);
    return row;
}

static void add_points(int points) {
    pthread_mutex_lock(&progress_lock);
    inside += points;
    pthread_mutex_unlock(&progress_lock);
}

static int stays_bounded(double cr, double ci) {
    double r = 0, i = 0;
    for (int n = 0; n < LIMIT; n++) {
        double next = r * r - i * i + cr;
        i = 2 * r * i + ci;
        r = next;
        if (r * r + i * i > 4)
            return 0;
    }
    return 1;
}

static void *scan_rows(void *arg) {
    for (int row; (row = claim_row()) >= 0;) {
        int points = 0;
        for (int x = 0; x < WIDTH; x++)
            points += stays_bounded(-2 + 2.5 * x / WIDTH, -1.25 + 2.5 * row / HEIGHT);
        add_points(points);
    }
    return arg;
}

int main(void) {
    pthread_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        pthread_create(&workers[i], NULL, scan_rows, NULL);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    printf("area %.5f\n", 6.25 * inside / WIDTH / HEIGHT);
    return 0;
}
