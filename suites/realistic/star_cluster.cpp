// Integrates the orbits of a star cluster under softened gravity and prints its kinetic energy.
// Build: c++ -O2 -g -std=c++17 star_cluster.cpp -o star_cluster
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

constexpr int kSteps = 800;
constexpr int kStars = 500;
constexpr double kDt = 1e-4, kSoftening = 0.01;

struct Star {
    double x, y, z, mass;
};

struct Velocity {
    double x = 0, y = 0, z = 0;
};

[[gnu::noinline]] void kick(const std::vector<Star> &stars, std::vector<Velocity> &velocities) {
    for (size_t i = 0; i < stars.size(); i++) {
        double ax = 0, ay = 0, az = 0;
        for (const Star &other : stars) {
            double dx = other.x - stars[i].x, dy = other.y - stars[i].y, dz = other.z - stars[i].z;
            double r2 = dx * dx + dy * dy + dz * dz + kSoftening;
            double r = std::sqrt(r2);
            double pull = other.mass / r2;
            ax += pull * dx / r;
            ay += pull * dy / r;
            az += pull * dz / r;
        }
        velocities[i].x += ax * kDt;
        velocities[i].y += ay * kDt;
        velocities[i].z += az * kDt;
    }
}

void drift(std::vector<Star> &stars, const std::vector<Velocity> &velocities) {
    for (size_t i = 0; i < stars.size(); i++) {
        stars[i].x += velocities[i].x * kDt;
        stars[i].y += velocities[i].y * kDt;
        stars[i].z += velocities[i].z * kDt;
    }
}

int main() {
    std::mt19937 rng(6);
    std::normal_distribution<double> position(0, 1);
    std::vector<Star> stars(kStars);
    for (Star &s : stars)
        s = {position(rng), position(rng), position(rng), 0.5 + rng() % 100 / 100.0};
    std::vector<Velocity> velocities(kStars);
    for (int step = 0; step < kSteps; step++) {
        kick(stars, velocities);
        drift(stars, velocities);
    }
    double energy = 0;
    for (int i = 0; i < kStars; i++) {
        const Velocity &v = velocities[i];
        energy += stars[i].mass * (v.x * v.x + v.y * v.y + v.z * v.z) / 2;
    }
    std::printf("%.2f\n", energy);
}
