// Flattens the Bezier curves of glyph outlines and totals the area that they enclose.
// Build: c++ -O2 -g -std=c++17 glyph_outline.cpp -o glyph_outline
#include <cstdio>
#include <random>
#include <vector>

constexpr int kSizes = 120;
constexpr int kCurves = 2000;
constexpr int kSegments = 32;

struct Point {
    double x, y;
};

using Curve = std::vector<Point>;

static Point lerp(Point a, Point b, double t) {
    return {a.x + (b.x - a.x) * t, a.y + (b.y - a.y) * t};
}

[[gnu::noinline]] Point point_at(const Curve &control, double t) {
    if (control.size() == 2)
        return lerp(control[0], control[1], t);
    Curve reduced;
    for (size_t i = 0; i + 1 < control.size(); i++)
        reduced.push_back(lerp(control[i], control[i + 1], t));
    return point_at(reduced, t);
}

double swept_area(const Curve &curve, double scale) {
    double area = 0;
    Point last = curve.front();
    for (int s = 1; s <= kSegments; s++) {
        Point p = point_at(curve, double(s) / kSegments);
        area += last.x * p.y - p.x * last.y;
        last = p;
    }
    return area * scale * scale / 2;
}

int main() {
    std::mt19937 rng(4);
    std::uniform_real_distribution<double> coordinate(0, 1);
    std::vector<Curve> curves(kCurves, Curve(4));
    for (Curve &curve : curves)
        for (Point &p : curve)
            p = {coordinate(rng), coordinate(rng)};

    double total = 0;
    for (int size = 0; size < kSizes; size++)
        for (const Curve &curve : curves)
            total += swept_area(curve, 6 + size * 0.25);
    std::printf("%.3f\n", total);
}
