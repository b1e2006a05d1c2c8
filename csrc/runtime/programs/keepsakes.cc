#include "runtime/programs/keepsakes.h"

#include <map>

namespace mxgluon {
namespace {

thread_local std::map<uintptr_t, Keepsake> left;

}  // namespace

void leave_keepsake(const void* address, Keepsake keepsake) {
  left[reinterpret_cast<uintptr_t>(address)] = std::move(keepsake);
}

std::vector<Keepsake> collect_keepsakes(const void* begin, int64_t bytes) {
  const auto first = reinterpret_cast<uintptr_t>(begin);
  std::vector<Keepsake> found;
  for (auto at = left.lower_bound(first); at != left.end() && at->first < first + bytes;
       at = left.erase(at)) {
    found.push_back(std::move(at->second));
  }
  return found;
}

}  // namespace mxgluon
