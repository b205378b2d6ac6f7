// Casts rays from a moving light through a scene of boxes and counts those that are blocked.
// Build: c++ -O3 -march=x86-64-v3 -ffast-math -g -std=c++17 shadow_rays.cpp -o shadow_rays
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <random>
#include <vector>

constexpr int kFrames = 3800;
constexpr int kBoxes = 776, kRays = 1000;

struct Vec3 {
    float x, y, z;
};

struct alignas(32) Scene {
    float low[3][kBoxes], high[3][kBoxes];
};

[[gnu::noinline]] int count_hits(const Scene &scene, Vec3 origin, Vec3 direction) {
    const float from[3] = {origin.x, origin.y, origin.z};
    const float inverse[3] = {1 / direction.x, 1 / direction.y, 1 / direction.z};
    int hits = 0;
    for (int b = 0; b < kBoxes; b++) {
        float enter = 0, leave = 1000;
        for (int axis = 0; axis < 3; axis++) {
            float t0 = (scene.low[axis][b] - from[axis]) * inverse[axis];
            float t1 = (scene.high[axis][b] - from[axis]) * inverse[axis];
            enter = std::max(enter, std::min(t0, t1));
            leave = std::min(leave, std::max(t0, t1));
        }
        hits += enter <= leave;
    }
    return hits;
}

int main() {
    std::mt19937 rng(20);
    std::uniform_real_distribution<float> place(-50, 50), size(1, 5);
    auto scene = std::make_unique<Scene>();
    for (int b = 0; b < kBoxes; b++) {
        for (int axis = 0; axis < 3; axis++) {
            scene->low[axis][b] = place(rng);
            scene->high[axis][b] = scene->low[axis][b] + size(rng);
        }
    }
    std::vector<Vec3> rays(kRays);
    for (Vec3 &ray : rays)
        ray = {place(rng), place(rng), place(rng)};

    uint64_t blocked = 0;
    for (int f = 0; f < kFrames; f++) {
        Vec3 light = {f * 0.005f - 10, 3, f * 0.002f};
        for (Vec3 ray : rays)
            blocked += count_hits(*scene, light, ray) > 0;
    }
    std::printf("%llu\n", static_cast<unsigned long long>(blocked));
}
