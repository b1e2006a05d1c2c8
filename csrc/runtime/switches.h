// Modes that the environment turns on. They are read as a plan is made.
#pragma once

#include <cstdlib>
#include <string_view>

namespace mxgluon {

inline bool is_switched_on(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting && *setting && std::string_view(setting) != "0" && std::string_view(setting) != "false";
}

}  // namespace mxgluon
