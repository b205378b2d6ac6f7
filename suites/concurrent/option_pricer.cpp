// Prices a book of options by simulation, with a task pool for desk notifications.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <functional>
#include <mutex>
#include <queue>
#include <random>
#include <thread>
#include <vector>

class TaskPool {
public:
    explicit TaskPool(int size) {
        for (int i = 0; i < size; i++)
            threads_.emplace_back([this] { work(); });
    }

    ~TaskPool() {
        for (size_t i = 0; i < threads_.size(); i++)
            submit(nullptr);
        for (auto &thread : threads_)
            thread.join();
    }

    void submit(std::function<void()> task) {
        std::lock_guard<std::mutex> lock(mutex_);
        tasks_.push(std::move(task));
        ready_.notify_one();
    }

private:
    void work() {
        for (;;) {
            std::unique_lock<std::mutex> lock(mutex_);
            ready_.wait(lock, [this] { return !tasks_.empty(); });
            auto task = std::move(tasks_.front());
            tasks_.pop();
            lock.unlock();
            if (!task)
                return;
            task();
        }
    }

    std::mutex mutex_;
    std::condition_variable ready_;
    std::queue<std::function<void()>> tasks_;
    std::vector<std::thread> threads_;
};

static double price_call(double strike, unsigned seed) {
    const int paths = 220000;
    std::mt19937_64 rng(seed);
    std::normal_distribution<double> shock;
    double payoff = 0;
    for (int i = 0; i < paths; i++)
        payoff += std::max(0.0, 100 * std::exp(0.01 + 0.2 * shock(rng)) - strike);
    return std::exp(-0.03) * payoff / paths;
}

int main() {
    TaskPool notifications(4);
    std::atomic<int> next{0};
    auto price_book = [&] {
        for (int i; (i = next++) < 400;) {
            double price = price_call(80 + i * 0.1, i);
            if (i % 100 == 0)
                notifications.submit([=] { std::printf("option %d: %.2f\n", i, price); });
        }
    };
    std::thread second(price_book);
    price_book();
    second.join();
}
