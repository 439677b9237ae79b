#include "libception/reception.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "base/codec.h"
#include "common/stats_reply.h"
#include "reception/device_queue.h"
#include "reception/options.h"
#include "reception/request_server.h"
#include "reception/socket_files.h"
#include "reception/storage.h"
#include "rocketnet/log.h"

namespace libception {
namespace {

constexpr const char* kOtherStorage = "other";
constexpr std::uint64_t kLargestPiece = 1 << 20;          // The granularity of the disk's progress.
constexpr std::uint64_t kHeartbeatsPerRediscovery = 100;  // Disks come and go, and are retuned.

/// Returns a user's limit on calls, and on files for each device, so none takes all descriptors.
std::size_t limit_per_user() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<std::size_t>(limit.rlim_cur / 8, 1, 2048);
}

bool lies_below(const std::string& path, const std::string& folder) {
  return path.starts_with(folder) &&
         (folder.ends_with('/') || path.size() == folder.size() || path[folder.size()] == '/');
}

}  // namespace

/// Validates each call, and routes it to its device's queue.
class Reception::Dispatcher {
 public:
  Dispatcher(rocketnet::Worker& worker, const SocketOptions& socket_options, const Options& options)
      : socket_files_(socket_options),
        context_{worker,
                 options,
                 {.limit = memory_limit(options)},
                 limit_per_user(),
                 [this](CallerId id, const Reply& reply) { answer(id, reply); }},
        server_(worker, socket_files_.take_listener(), limit_per_user(), closer_,
                {[this](RequestServer::Call call) { on_call(std::move(call)); },
                 [this](CallerId id) {
                   for (auto& [name, device] : devices_) device.caller_left(id);
                 }}),
        heartbeat_timer_(worker, [this] { heartbeat(); }) {
    StatusPage& status = socket_files_.status();
    status.mode = options.mode;
    status.filters_paths = !options.paths.empty();
    status.walks = options.walks;
    status.small_read = options.small_read;
    status.max_wait_ms = std::chrono::ceil<std::chrono::milliseconds>(options.max_wait).count();
    heartbeat();
    status.magic = kMagic;
  }

  [[nodiscard]] bool has_users() const { return socket_files_.has_users(); }

 private:
  /// The device queue that a file system's reads go to.
  struct Route {
    DeviceQueue* device = nullptr;  ///< Null if they are left alone.
    bool has_known_disks = false;
    std::uint64_t start = 0;
    std::uint64_t piece = kSafeAdvice;
  };

  void heartbeat() {
    socket_files_.status().heartbeat_ms = coarse_now_ms();
    heartbeat_timer_.start(std::chrono::milliseconds(kHeartbeatMs));
    server_.tick();
    closer_.close_all();
    for (auto& [name, device] : devices_) device.tick();
    if (++heartbeats_ % kHeartbeatsPerRediscovery == 0) forget_routes();
    publish_routes();
  }

  void forget_routes() {
    routes_.clear();
    socket_files_.forget_devices();
  }

  void publish_routes() {
    // In observe mode, the shim must report small reads too.
    const bool observing = context_.options.mode == Mode::kObserve;
    for (const auto& [number, route] : routes_) {
      DeviceState state = DeviceState::kIgnored;
      if (route.device != nullptr) {
        state = observing || route.device->busy() ? DeviceState::kBusy : DeviceState::kIdle;
      }
      socket_files_.publish(number, state);
    }
  }

  void answer(CallerId id, const Reply& reply) {
    refused_ += reply.code == ReplyCode::kRefused ? 1 : 0;
    ignored_ += reply.code == ReplyCode::kIgnored ? 1 : 0;
    server_.answer(id, rocketnet::internal::encode(reply));
  }

  void on_call(RequestServer::Call call) {
    std::shared_ptr<ClientFile> file = ClientFile::borrow(call.descriptor);
    closer_.add(std::move(call.descriptor));
    const Request& request = call.request;
    if (request.opcode == Opcode::kRead && file != nullptr)
      return route_read(call, std::move(file));
    if (request.opcode == Opcode::kStats) return report(call.id);
    if (request.opcode != Opcode::kSetMode || request.mode > static_cast<int>(Mode::kObserve) ||
        (call.user != 0 && call.user != ::geteuid())) {
      return answer(call.id, {});
    }
    socket_files_.status().mode = context_.options.mode = static_cast<Mode>(request.mode);
    rocketnet::log(rocketnet::LogLevel::kInfo,
                   fmt::format("the mode is now {}", name_of(context_.options.mode)));
    publish_routes();
    report(call.id);
  }

  void route_read(const RequestServer::Call& call, std::shared_ptr<ClientFile> file) {
    const Request& request = call.request;
    const Route route = route_of(*file);
    if (route.device == nullptr || request.offset >= file->size() || request.length == 0 ||
        !(route.has_known_disks || prefetches(context_.options.mode)) ||
        !passes_path_filter(*file) || file->holds_lock()) {
      file.reset();  // This precedes the reply, after which the caller may rely on its own close.
      answer(call.id, {.code = ReplyCode::kIgnored});
    } else if (!file->is_readable()) {
      answer(call.id, fetch_alone_reply(request));
    } else {
      const Range range{request.offset,
                        request.offset + std::min(request.length, file->size() - request.offset)};
      route.device->serve({call.id, call.user, std::move(file), range,
                           std::max(request.run, range.size()), route.start, route.piece});
    }
    publish_routes();
  }

  /// Returns the range for a shim that must fetch by itself, unordered and in fixed windows.
  [[nodiscard]] Reply fetch_alone_reply(const Request& request) const {
    const Options& options = context_.options;
    if (!prefetches(options.mode)) return {.code = ReplyCode::kIgnored};
    const std::uint64_t end = request.offset + std::min(request.length, kLargestNeed);
    if (request.run <= options.small_read) {
      return {.code = ReplyCode::kFetchAlone, .granted = {request.offset, end}};
    }
    const std::uint64_t window =
        options.window != 0 ? options.window : std::min(kUsualWindow, options.max_window);
    return {.code = ReplyCode::kFetchAlone,
            .granted = {round_down(request.offset, kGranule), round_up(end, window)}};
  }

  [[nodiscard]] bool passes_path_filter(const ClientFile& file) const {
    const std::vector<std::string>& folders = context_.options.paths;
    if (folders.empty()) return true;
    const std::string path = file.path();
    return std::any_of(folders.begin(), folders.end(),
                       [&](const std::string& folder) { return lies_below(path, folder); });
  }

  Route route_of(const ClientFile& file) {
    if (const auto known = routes_.find(file.device()); known != routes_.end())
      return known->second;
    if (routes_.size() == StatusPage::kDevices) forget_routes();
    return routes_[file.device()] = discover_route(file);
  }

  Route discover_route(const ClientFile& file) {
    const Options& options = context_.options;
    const std::optional<Volume> volume = resolve_volume(file.device());
    if (!volume) {
      if (file.lives_in_memory() || !options.devices.empty()) return {};
      return {.device = device_named(kOtherStorage, 0)};
    }
    const bool chosen =
        options.devices.empty() ||
        std::find_first_of(volume->layers.begin(), volume->layers.end(), options.devices.begin(),
                           options.devices.end()) != volume->layers.end();
    if (!chosen || !(volume->rotational || options.solid_state)) return {};
    return {.device = device_named(volume->queue_name(), volume->disks.size()),
            .has_known_disks = true,
            .start = volume->start,
            .piece = std::clamp<std::uint64_t>(std::bit_floor(volume->largest_advice), 64 << 10,
                                               kLargestPiece)};
  }

  DeviceQueue* device_named(const std::string& name, std::size_t disks) {
    if (devices_.size() == kMaxDevices && !devices_.contains(name)) return nullptr;
    try {
      const auto [entry, is_new] = devices_.try_emplace(name, context_, disks);
      if (is_new) rocketnet::log(rocketnet::LogLevel::kInfo, "serving the device " + name);
      return &entry->second;
    } catch (const std::exception& error) {  // There is no thread or descriptor to spare.
      rocketnet::log(rocketnet::LogLevel::kWarning,
                     fmt::format("leaving the device {} alone for now: {}", name, error.what()));
      return nullptr;
    }
  }

  void report(CallerId id) {
    StatsReply report{.mode = static_cast<std::uint64_t>(context_.options.mode),
                      .ignored = ignored_,
                      .refused = refused_ + server_.refused()};
    std::size_t count = 0;
    for (const auto& [name, device] : devices_) {
      StatsReply::Device& entry = report.devices[count++];
      name.copy(entry.name.data(), entry.name.size());
      entry.counters = device.counters();
    }
    server_.answer(id, rocketnet::internal::encode(report).first(
                           kReportHeaderBytes + count * sizeof(StatsReply::Device)));
  }

  SocketFiles socket_files_;
  DeferredCloser closer_;
  DeviceContext context_;
  std::map<std::string, DeviceQueue> devices_;
  std::map<dev_t, Route> routes_;
  /// It follows the devices, so callers are released before a disk is awaited.
  RequestServer server_;
  rocketnet::Timer heartbeat_timer_;
  std::uint64_t heartbeats_ = 0;
  std::uint64_t ignored_ = 0;
  std::uint64_t refused_ = 0;
};

Reception::Reception(rocketnet::Worker& worker, const SocketOptions& socket_options,
                     const Options& options) {
  must(check_options(options));
  dispatcher_ = std::make_unique<Dispatcher>(worker, socket_options, options);
}

Reception::~Reception() = default;

bool Reception::has_users() const { return dispatcher_->has_users(); }

}  // namespace libception
