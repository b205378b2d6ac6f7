// Simulates a print spooler that gives each waiting job a few pages in turn.
// Build: g++ -O2 -g print_spooler.cpp -o print_spooler
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

constexpr int kJobs = 20000;
constexpr int kShifts = 15;
constexpr int kPagesPerTurn = 10;

struct Job {
    std::uint32_t id;
    int pages;
    std::uint64_t submitted;
};

class Spooler {
public:
    void submit(std::uint32_t id, int pages) { waiting_.push_back({id, pages, clock_}); }

    void drain() {
        while (!waiting_.empty()) {
            Job job = waiting_.front();
            waiting_.erase(waiting_.begin());
            if (job.pages > kPagesPerTurn) {
                job.pages -= kPagesPerTurn;
                clock_ += kPagesPerTurn;
                waiting_.push_back(job);
            } else {
                clock_ += job.pages;
                digest_ = digest_ * 31 + (clock_ - job.submitted) + job.id;
            }
        }
    }

    std::uint64_t digest() const { return digest_; }

private:
    std::vector<Job> waiting_;
    std::uint64_t clock_ = 0;
    std::uint64_t digest_ = 0;
};

int main() {
    std::mt19937 rng(5);
    Spooler spooler;
    for (int shift = 0; shift < kShifts; ++shift) {
        for (int id = 0; id < kJobs; ++id)
            spooler.submit(id, 1 + rng() % 60);
        spooler.drain();
    }
    std::printf("%016llx\n", static_cast<unsigned long long>(spooler.digest()));
}
