// Advances the subsystems of a game world in step, frame by frame.
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>
#include <vector>

class FrameBarrier {
public:
    explicit FrameBarrier(int parties) : parties_(parties) {}

    void arrive() {
        std::unique_lock<std::mutex> lock(mutex_);
        int frame = frame_;
        if (++arrived_ == parties_) {
            arrived_ = 0;
            frame_++;
            next_.notify_all();
        } else {
            next_.wait(lock, [&] { return frame_ != frame; });
        }
    }

private:
    std::mutex mutex_;
    std::condition_variable next_;
    int parties_, arrived_ = 0, frame_ = 0;
};

struct Body {
    double x, y;
};

static void steer_flock(std::vector<Body> &birds) {
    for (auto &bird : birds) {
        double dx = 0, dy = 0;
        for (const auto &other : birds) {
            double x = bird.x - other.x, y = bird.y - other.y;
            double weight = 1 / std::sqrt(x * x + y * y + 1);
            dx += x * weight;
            dy += y * weight;
        }
        bird.x += dx * 1e-4;
        bird.y += dy * 1e-4;
    }
}

static void move_rain(std::vector<Body> &drops) {
    for (auto &drop : drops)
        drop.y = drop.y < 0 ? 100 : drop.y - 0.7;
}

static void sway_grass(std::vector<Body> &blades) {
    for (auto &blade : blades)
        blade.x += 0.01 * std::sin(blade.x + blade.y);
}

static std::vector<Body> scatter(int count) {
    std::vector<Body> bodies;
    for (int i = 0; i < count; i++)
        bodies.push_back({i * 37 % 1009 / 10.0, i * 91 % 997 / 10.0});
    return bodies;
}

int main() {
    FrameBarrier barrier(3);
    auto birds = scatter(1500), drops = scatter(80000), blades = scatter(20000);
    auto run = [&](void (*update)(std::vector<Body> &), std::vector<Body> *bodies) {
        for (int frame = 0; frame < 240; frame++) {
            update(*bodies);
            barrier.arrive();
        }
    };
    std::thread weather(run, move_rain, &drops);
    std::thread wildlife(run, steer_flock, &birds);
    std::thread foliage(run, sway_grass, &blades);
    weather.join();
    wildlife.join();
    foliage.join();
    std::printf("%.3f %.3f %.3f\n", birds[1].x, drops[1].y, blades[1].x);
}
