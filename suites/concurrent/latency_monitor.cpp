// Collects request latencies from service threads and publishes percentiles.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

class LatencyWindow {
public:
    explicit LatencyWindow(size_t size) : samples_(size) {
        std::mt19937 rng(1);
        for (auto &sample : samples_)
            sample = rng() % 100000;
    }

    void record(unsigned micros) {
        std::lock_guard<std::mutex> guard(mutex_);
        samples_[recorded_++ % samples_.size()] = micros;
    }

    size_t recorded() {
        std::lock_guard<std::mutex> guard(mutex_);
        return recorded_;
    }

    unsigned percentile(double fraction) {
        std::lock_guard<std::mutex> guard(mutex_);
        std::vector<unsigned> sorted = samples_;
        std::sort(sorted.begin(), sorted.end());
        return sorted[static_cast<size_t>(fraction * (sorted.size() - 1))];
    }

private:
    std::mutex mutex_;
    std::vector<unsigned> samples_;
    size_t recorded_ = 0;
};

static void serve_requests(LatencyWindow &window, unsigned seed) {
    std::mt19937 rng(seed);
    for (int i = 0; i < 720; i++) {
        std::this_thread::sleep_for(250us);
        window.record(rng() % 100000);
    }
}

int main() {
    LatencyWindow window(400000);
    std::atomic<bool> done{false};
    unsigned p99 = 0;
    std::thread dashboard([&] {
        while (!done) {
            p99 = window.percentile(0.99);
            std::this_thread::sleep_for(4ms);
        }
    });
    std::vector<std::thread> services;
    for (unsigned i = 0; i < 4; i++)
        services.emplace_back(serve_requests, std::ref(window), i);
    for (auto &service : services)
        service.join();
    done = true;
    dashboard.join();
    std::printf("%zu requests, p99 %u us\n", window.recorded(), p99);
}
