#pragma once

#include <memory>
#include <string_view>

#include "core/link.h"
#include "rocketnet/options.h"

namespace rocketnet::internal {

/// Tries each alternative of `address` in turn, and all of them again while one is refused.
/// `done` runs once, in a later poll, unless the worker is destroyed first.
void dial(const std::shared_ptr<Reactor>& reactor, std::string_view address,
          const ConnectOptions& options, Link::OnOpen done);

}  // namespace rocketnet::internal
