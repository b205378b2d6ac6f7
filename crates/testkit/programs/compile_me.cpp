// Only ever compiled: it gives the compiler a few seconds of templates to work through.
#include <map>
#include <regex>
#include <sstream>
#include <string>

std::string summarize(const std::string &text) {
    const std::regex word("[a-z]+");
    std::map<std::string, int> counts;
    for (std::sregex_iterator match(text.begin(), text.end(), word), end; match != end; ++match)
        counts[match->str()]++;
    std::ostringstream out;
    for (const auto &entry : counts)
        out << entry.first << ' ' << entry.second << '\n';
    return out.str();
}
