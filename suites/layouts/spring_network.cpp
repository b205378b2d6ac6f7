// Relaxes a network of point masses joined by springs.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

struct Vec3 {
    double x = 0, y = 0, z = 0;
    Vec3 operator-(const Vec3 &o) const { return {x - o.x, y - o.y, z - o.z}; }
    Vec3 operator*(double k) const { return {x * k, y * k, z * k}; }
    Vec3 &operator+=(const Vec3 &o) {
        x += o.x;
        y += o.y;
        z += o.z;
        return *this;
    }
    double length() const { return std::sqrt(x * x + y * y + z * z); }
};

struct Particle {
    Vec3 pos;
    Vec3 vel;
    float colour[4] = {1, 1, 1, 1};
    Vec3 force;
    double inverse_mass = 1;
};

struct Spring {
    uint32_t a, b;
    float rest_length, stiffness;
};

class Network {
public:
    void scatter(size_t count, std::mt19937 &rng) {
        particles_.resize(count);
        for (Particle &p : particles_) p.pos = {rng() / 4e7, rng() / 4e7, rng() / 4e7};
    }

    void connect(size_t count, std::mt19937 &rng) {
        springs_.reserve(count);
        uint32_t n = particles_.size();
        for (size_t i = 0; i < count; i++) {
            uint32_t a = rng() % n, b = (a + 1 + rng() % (n - 1)) % n;
            springs_.push_back({a, b, 40.0f, 0.3f});
        }
    }

    double step(double dt) {
        double energy = 0;
        for (const Spring &s : springs_) {
            Particle &a = particles_[s.a], &b = particles_[s.b];
            Vec3 delta = b.pos - a.pos;
            double length = delta.length(), stretch = length - s.rest_length;
            Vec3 pull = delta * (s.stiffness * stretch / length);
            a.force += pull;
            b.force += pull * -1;
            energy += 0.5 * s.stiffness * stretch * stretch;
        }
        for (Particle &p : particles_) {
            p.vel += p.force * (p.inverse_mass * dt);
            p.pos += p.vel * dt;
            p.force = {};
        }
        return energy;
    }

private:
    std::vector<Particle> particles_;
    std::vector<Spring> springs_;
};

int main() {
    std::mt19937 rng(2);
    Network network;
    network.scatter(1600000, rng);
    network.connect(3200000, rng);
    std::fprintf(stderr, "network built\n");
    double energy = 0;
    for (int i = 0; i < 6; i++) energy = network.step(0.05);
    std::printf("energy %.6g\n", energy);
}
