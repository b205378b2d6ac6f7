// Handles shop orders against a database reached through a connection pool.
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

struct Connection {
    std::map<int, long> orders;
};

class Pool {
public:
    Connection *acquire() {
        std::unique_lock<std::mutex> lock(mutex_);
        available_.wait(lock, [this] { return !idle_.empty(); });
        Connection *connection = idle_.back();
        idle_.pop_back();
        return connection;
    }

    void release(Connection *connection) {
        std::lock_guard<std::mutex> lock(mutex_);
        idle_.push_back(connection);
        available_.notify_one();
    }

private:
    std::mutex mutex_;
    std::condition_variable available_;
    std::vector<Connection *> idle_;
};

static bool authorize_card(long cents) {
    std::this_thread::sleep_for(8ms); // payment provider
    return cents % 23 != 0;
}

static void place_order(Pool &pool, int id, long cents) {
    Connection *db = pool.acquire();
    if (authorize_card(cents))
        db->orders[id] = cents;
    pool.release(db);
}

static bool order_exists(Pool &pool, int id) {
    Connection *db = pool.acquire();
    bool found = db->orders.count(id) != 0;
    pool.release(db);
    return found;
}

static void serve_customer(Pool &pool, int customer) {
    for (int i = 0; i < 48; i++) {
        int id = customer * 1000 + i;
        std::this_thread::sleep_for(1ms);
        if (!order_exists(pool, id))
            place_order(pool, id, 499 + id * 7);
    }
}

int main() {
    Connection connection;
    Pool pool;
    pool.release(&connection);
    std::vector<std::thread> customers;
    for (int i = 0; i < 5; i++)
        customers.emplace_back(serve_customer, std::ref(pool), i);
    for (auto &customer : customers)
        customer.join();
    std::printf("%zu orders\n", connection.orders.size());
}
