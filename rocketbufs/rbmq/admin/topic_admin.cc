#include "base/thread.h"
#include "core/fork_support.h"
#include "rbmq/admin/caller.h"

namespace rbmq {

using internal::admin::MessageType;
using internal::admin::Request;
using rocketnet::fail;

namespace {

Result<internal::ConfigMap> settings_of(const TopicOptions& options) {
  internal::ConfigMap config;
  if (options.retain_for) {
    const auto time = std::chrono::ceil<std::chrono::milliseconds>(*options.retain_for);
    config["retention.ms"] = std::to_string(time.count());
  }
  if (options.retain_bytes) config["retention.bytes"] = std::to_string(*options.retain_bytes);
  // Other tools read 0 as no limit, and here it would delete every record.
  if (options.retain_for.value_or(Duration(1)) <= Duration::zero() || options.retain_bytes == 0U) {
    return fail(Errc::kInvalidArgument,
                "a retention of 0 would keep nothing; leave it out to keep everything");
  }
  if (options.compact) config["cleanup.policy"] = config.empty() ? "compact" : "compact,delete";
  for (const auto& [name, value] : options.settings) {
    if (!config.emplace(name, value).second)
      return fail(Errc::kInvalidArgument, "another option already sets " + name);
  }
  return config;
}

}  // namespace

class TopicAdmin::Impl {
 public:
  Impl(std::string_view address, const rocketbufs::Options& options)
      : timeout_(options.block_timeout),
        worker_(options.worker),
        caller_(worker_, std::string(address), options.network, options.retry_for) {}

  /// Only connects, if there is no `type`.
  Result<std::string> call(std::optional<MessageType> type, const Request& request = {}) {
    if (origin_.in_child()) return rocketbufs::internal::fail_inherited();
    worker_.poll();  // This notices a broker that has gone since the last call.
    std::optional<Result<std::string>> reply;
    const auto done = [&](const Result<Bytes>& payload) {
      reply = payload.map([](Bytes bytes) { return std::string(rocketnet::text_of(bytes)); });
    };
    type ? caller_.call(*type, request, timeout_, done) : caller_.connect(timeout_, done);
    while (!reply) worker_.poll(timeout_);
    return std::move(*reply);
  }

  Result<void> change(MessageType type, const Request& request) {
    return call(type, request).map([](const std::string&) {});
  }

  Result<ClusterDescription> describe(MessageType type, std::string_view topic) {
    return call(type, {.topic = std::string(topic)}).and_then([](const std::string& payload) {
      return internal::admin::unpack<ClusterDescription>(rocketnet::bytes_of(payload))
          .map_error(internal::to_error);
    });
  }

 private:
  const rocketbufs::internal::ForkDetector origin_;
  const Duration timeout_;
  rocketnet::Worker worker_;
  internal::admin::Caller caller_;
};

Result<TopicAdmin> TopicAdmin::connect(std::string_view address,
                                       const rocketbufs::Options& options) {
  return rocketnet::internal::catch_errors([&] {
    const auto impl = rocketbufs::internal::make_fork_safe<Impl>(address, options);
    (void)rocketnet::must(impl->call({}));
    return TopicAdmin(impl);
  });
}

Result<void> TopicAdmin::create(std::string_view topic, const TopicOptions& options) {
  const auto count = [](std::uint32_t value) {
    return static_cast<std::int32_t>(std::min<std::uint32_t>(value, INT32_MAX));
  };
  return settings_of(options).and_then([&](internal::ConfigMap config) {
    return impl_->change(MessageType::kCreate,
                         {std::string(topic), count(options.partitions),
                          options.replicas == 0 ? -1 : count(options.replicas), std::move(config)});
  });
}

Result<void> TopicAdmin::remove(std::string_view topic) {
  return impl_->change(MessageType::kRemove, {.topic = std::string(topic)});
}

Result<ClusterDescription> TopicAdmin::list() { return impl_->describe(MessageType::kList, {}); }

Result<ClusterDescription> TopicAdmin::describe(std::string_view topic) {
  return impl_->describe(MessageType::kDescribe, topic);
}

Result<void> TopicAdmin::retire(std::int32_t broker) {
  return impl_->change(MessageType::kRetire, {.broker = broker});
}

}  // namespace rbmq
