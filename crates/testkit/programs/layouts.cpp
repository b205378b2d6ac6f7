// Each function's comment lists the data that it touches.
#include <memory>
#include <string>
#include <vector>

struct Account { long id; int tier; };
struct Named { std::string name; };
struct Order : Named { std::unique_ptr<Account> account; double amount; };

// use_pointers: Order::amount Order::account Account::tier
extern "C" double use_pointers(const std::vector<Order *> &orders) {
    double sum = 0;
    for (const Order *order : orders) sum += order->amount * order->account->tier;
    return sum;
}

// use_base: Order::name
extern "C" size_t use_base(const std::vector<Order> &orders) {
    size_t sum = 0;
    for (const Order &order : orders) sum += order.name.size();
    return sum;
}

// clang describes a class only where it is constructed.
int main() { return use_base(std::vector<Order>(1)); }
