// Forwards packets over a mesh whose link costs change from time to time.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { NODES = 320, PORTS = 3, UPDATES = 85 };

static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t stats_lock = PTHREAD_MUTEX_INITIALIZER;
static int links[NODES][NODES], distance[NODES][NODES];
static long packets, total_cost;
static atomic_bool stopping;

static void shortest_paths(void) {
    memcpy(distance, links, sizeof distance);
    for (int k = 0; k < NODES; k++)
        for (int i = 0; i < NODES; i++)
            for (int j = 0; j < NODES; j++)
                if (distance[i][k] + distance[k][j] < distance[i][j])
                    distance[i][j] = distance[i][k] + distance[k][j];
}

static void apply_link_update(int a, int b, int cost) {
    pthread_rwlock_wrlock(&table_lock);
    links[a][b] = links[b][a] = cost;
    shortest_paths();
    pthread_rwlock_unlock(&table_lock);
}

static int route_cost(int from, int to) {
    pthread_rwlock_rdlock(&table_lock);
    int cost = distance[from][to];
    pthread_rwlock_unlock(&table_lock);
    return cost;
}

static void count_packet(int cost) {
    pthread_mutex_lock(&stats_lock);
    packets++;
    total_cost += cost;
    pthread_mutex_unlock(&stats_lock);
}

static unsigned receive_packet(unsigned previous) {
    usleep(200);
    return previous * 1664525u + 1013904223u;
}

static void *serve_port(void *arg) {
    unsigned header = *(unsigned *)arg;
    while (!stopping) {
        header = receive_packet(header);
        count_packet(route_cost((header >> 8) % NODES, (header >> 20) % NODES));
    }
    return NULL;
}

int main(void) {
    pthread_t ports[PORTS];
    unsigned ids[PORTS];
    for (int i = 0; i < NODES; i++)
        for (int j = 0; j < NODES; j++)
            links[i][j] = i == j ? 0 : 5 + (i * j * 31 + i + j) % 997;
    shortest_paths();
    for (int i = 0; i < PORTS; i++) {
        ids[i] = i + 1;
        pthread_create(&ports[i], NULL, serve_port, &ids[i]);
    }
    for (int i = 0; i < UPDATES; i++) {
        usleep(2000);
        apply_link_update(i % NODES, (i * 7 + 1) % NODES, 1 + i % 20);
    }
    stopping = 1;
    for (int i = 0; i < PORTS; i++)
        pthread_join(ports[i], NULL);
    printf("%ld packets, cost %ld\n", packets, total_cost);
    return 0;
}
