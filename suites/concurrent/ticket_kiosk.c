// Sells event tickets from several kiosks and prints receipts in the back office.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { KIOSKS = 4, VISITORS = 300, RECEIPT = 256 };

static pthread_mutex_t sales_lock = PTHREAD_MUTEX_INITIALIZER;
static int seats_left = 5000, enquiries;
static int to_printer[2], from_printer[2];

static void *printer_device(void *arg) {
    char page[RECEIPT];
    while (read(to_printer[0], page, sizeof page) > 0) {
        usleep(4500);
        if (write(from_printer[1], "k", 1) != 1)
            break;
    }
    return arg;
}

static int print_receipt(int seat) {
    char page[RECEIPT] = {0}, ack;
    snprintf(page, sizeof page, "Admit one, seat %d\n", seat);
    if (write(to_printer[1], page, sizeof page) != sizeof page)
        return -1;
    return read(from_printer[0], &ack, 1) == 1 ? 0 : -1;
}

static void sell_ticket(void) {
    pthread_mutex_lock(&sales_lock);
    if (seats_left > 0 && print_receipt(seats_left) == 0)
        seats_left--;
    pthread_mutex_unlock(&sales_lock);
}

static int check_availability(void) {
    pthread_mutex_lock(&sales_lock);
    enquiries++;
    int seats = seats_left;
    pthread_mutex_unlock(&sales_lock);
    return seats;
}

static void *run_kiosk(void *arg) {
    for (int visitor = 0; visitor < VISITORS; visitor++) {
        usleep(400);
        if (check_availability() > 0 && visitor % 3 == 0)
            sell_ticket();
    }
    return arg;
}

int main(void) {
    pthread_t kiosks[KIOSKS], printer;
    if (pipe(to_printer) != 0 || pipe(from_printer) != 0) {
        perror("pipe");
        return 1;
    }
    pthread_create(&printer, NULL, printer_device, NULL);
    for (int i = 0; i < KIOSKS; i++)
        pthread_create(&kiosks[i], NULL, run_kiosk, NULL);
    for (int i = 0; i < KIOSKS; i++)
        pthread_join(kiosks[i], NULL);
    close(to_printer[1]);
    pthread_join(printer, NULL);
    printf("%d enquiries, %d seats left\n", enquiries, seats_left);
    return 0;
}
