#include "base/parsers.h"
#include "base/thread.h"
#include "rocketbufs/streams.h"
#include "streams/stream_receiver.h"

namespace rs {
namespace {

const RsOptions& checked(const RsOptions& options) {
  if (options.runtime.threads == 0) {
    throw rocketnet::Exception(Error(Errc::kInvalidArgument, "threads must be at least 1"));
  }
  if (options.ring_bytes == 0 || options.ring_bytes > rocketbufs::kMaxRingBytes) {
    throw rocketnet::Exception(
        Error(Errc::kInvalidArgument, "ring-size must be from 1 byte to 1 GiB"));
  }
  return options;
}

RsOptions options_in(const std::string& path) {
  RsOptions options;
  rocketnet::Settings settings;
  add_settings(settings, options);
  rocketnet::must(rocketnet::load_config(path, settings));
  return options;
}

}  // namespace

void add_settings(rocketnet::Settings& settings, RsOptions& options) {
  using rocketnet::into;
  using rocketnet::parse_text;
  using rocketnet::internal::appending;
  settings.insert(
      settings.end(),
      {{"node", "NAME", "What the nodes upstream call this one", into(options.node, parse_text)},
       {"listen", "ADDR", "Where nodes downstream connect; may be repeated",
        appending(options.listen, parse_text), true},
       {"upstream", "ADDR", "A node to receive from; may be repeated",
        appending(options.upstream, parse_text), true},
       {"inbound", "NAME", "A stream to receive, or * for all; may be repeated",
        appending(options.inbound, parse_text), true},
       {"ring-size", "SIZE", "The ring of a stream that is given no size (default 8M)",
        into(options.ring_bytes, rocketnet::parse_size)}});
  rocketnet::Settings inherited;
  add_settings(inherited, options.runtime);
  for (rocketnet::Setting& setting : inherited) {
    // Fixed rings in overwrite mode have no use for these.
    if (setting.name == "idle-after" || setting.name == "retry-for") continue;
    if (setting.name == "memory-budget") setting.help = "Memory for all rings (default 1G)";
    if (setting.name == "wait") setting.help = "When idle: sleep (default), adaptive or busy";
    settings.push_back(std::move(setting));
  }
}

struct RsManager::Impl {
  explicit Impl(const RsOptions& options)
      : ring_bytes(options.ring_bytes),
        runtime(checked(options).runtime),
        sender(runtime, options.listen, background),
        receiver(runtime, options, background, sender) {
    background.start([this] {
      sender.tick();
      receiver.tick();
    });
  }

  const std::size_t ring_bytes;
  const rocketbufs::Runtime runtime;
  internal::BackgroundThread background;
  internal::StreamSender sender;
  internal::StreamReceiver receiver;
};

RsManager::RsManager(const RsOptions& options)
    : impl_(rocketnet::must(
          rocketnet::internal::catch_errors([&] { return std::make_unique<Impl>(options); }))) {}
RsManager::RsManager(const std::string& config_path) : RsManager(options_in(config_path)) {}

/// Callbacks may use any part of the manager, so all of them end before any part is destroyed.
RsManager::~RsManager() {
  impl_->background.stop();
  impl_->receiver.close();
  impl_->sender.close();
}

const std::vector<std::string>& RsManager::addresses() const { return impl_->sender.addresses(); }

RsStatus RsManager::status() const {
  RsStatus status;
  impl_->sender.add_status(status);
  impl_->receiver.add_status(status);
  return status;
}

Result<RsId> RsManager::create_stream(std::string_view name, std::size_t ring_bytes) {
  return impl_->sender.create(name, ring_bytes == 0 ? impl_->ring_bytes : ring_bytes);
}

Result<void> RsManager::destroy_stream(RsId stream) { return impl_->sender.destroy(stream); }

Result<void> RsManager::set_outbound(std::string_view node, RsId stream) {
  return impl_->sender.route(node, stream, true);
}

Result<void> RsManager::drop_outbound(std::string_view node, RsId stream) {
  return impl_->sender.route(node, stream, false);
}

Result<void> RsManager::set_inbound(std::string_view name) {
  return impl_->receiver.set_wanted(name, true);
}

Result<void> RsManager::drop_inbound(std::string_view name) {
  return impl_->receiver.set_wanted(name, false);
}

Result<RsChunk> RsManager::allocate_chunk(RsId stream, std::size_t size) {
  return impl_->sender.allocate(stream, size);
}

Result<void> RsManager::disseminate_chunk(const RsChunk& chunk, std::size_t size, void* context) {
  return impl_->sender.disseminate(chunk, size, context);
}

void RsManager::abandon_chunk(const RsChunk& chunk) { impl_->sender.abandon(chunk); }

void RsManager::outbound_callback(std::function<void(void*)> callback) {
  impl_->sender.on_sent(std::move(callback));
}

void RsManager::inbound_callback(std::function<void(const RsChunk&)> callback) {
  impl_->receiver.on_chunk(std::move(callback));
}

void RsManager::stream_callback(std::function<void(RsId, const std::string&, bool)> callback) {
  impl_->receiver.on_stream(std::move(callback));
}

Result<void> RsManager::data_consumed(RsId stream, std::size_t size) {
  return impl_->receiver.consume(stream, size);
}

bool RsManager::is_valid(const RsChunk& chunk) const { return impl_->receiver.use(chunk, nullptr); }

bool RsManager::use_chunk(const RsChunk& chunk, const std::function<void(Bytes)>& reader) const {
  return impl_->receiver.use(chunk, &reader);
}

}  // namespace rs
