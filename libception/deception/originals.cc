#include "deception/originals.h"

#include <dlfcn.h>

#include <cerrno>

namespace libception::shim {

void* find_original(LibcFunction call) {
#define DECEPTION_NAME(name) #name,
  static constexpr std::array kNames{DECEPTION_CALLS(DECEPTION_NAME)};
#undef DECEPTION_NAME
  const auto index = static_cast<std::size_t>(call);
  const int saved_errno = errno;
  void* const found = ::dlsym(RTLD_NEXT, kNames[index]);
  errno = saved_errno;
  originals[index].store(found, std::memory_order_relaxed);
  return found;
}

void find_originals() {
  for (std::size_t index = 0; index < originals.size(); ++index) {
    find_original(static_cast<LibcFunction>(index));
  }
}

}  // namespace libception::shim
