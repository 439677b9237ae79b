#include "libception/reception.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "common/report.h"
#include "reception/device.h"
#include "reception/options.h"
#include "reception/request_server.h"
#include "reception/socket_files.h"
#include "reception/storage.h"
#include "rocketnet/log.h"

namespace libception {
namespace {

constexpr const char* kOtherStorage = "other";
constexpr std::uint64_t kLargestPiece = 1 << 20;     // How finely the disk's progress is seen.
constexpr std::uint64_t kBeatsBetweenSurveys = 100;  // Disks come and go, and are retuned.

/// Of calls, and of files on each device. It takes several users to use up our descriptors.
std::size_t limit_per_user() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<std::size_t>(limit.rlim_cur / 8, 1, 2048);
}

bool lies_below(const std::string& path, const std::string& folder) {
  return path.starts_with(folder) &&
         (folder.ends_with('/') || path.size() == folder.size() || path[folder.size()] == '/');
}

template <class T>
rocketnet::Bytes bytes_in(const T& message) {
  return std::as_bytes(std::span(&message, 1));
}

}  // namespace

/// Checks each call, and sorts it to its device.
class Reception::Dispatcher {
 public:
  Dispatcher(rocketnet::Worker& worker, const Door& door, const Options& options)
      : entrance_(door),
        premises_{worker,
                  options,
                  {.limit = memory_limit(options)},
                  limit_per_user(),
                  [this](CallerId id, const Reply& reply) { answer(id, reply); }},
        switchboard_(worker, entrance_.listener(), limit_per_user(), dustbin_,
                     {[this](RequestServer::Call call) { take(std::move(call)); },
                      [this](CallerId id) {
                        for (auto& [name, device] : devices_) device.caller_left(id);
                      }}),
        heart_(worker, [this] { beat(); }) {
    Status& status = entrance_.status();
    status.mode = options.mode;
    status.filters_paths = !options.paths.empty();
    status.walks = options.walks;
    status.small_read = options.small_read;
    status.max_wait_ms = std::chrono::ceil<std::chrono::milliseconds>(options.max_wait).count();
    beat();
    status.magic = kMagic;
  }

  [[nodiscard]] bool has_users() const { return entrance_.has_users(); }

 private:
  /// Where a file system's reads go.
  struct Route {
    Device* device = nullptr;  ///< Null if they are left alone.
    bool understood = false;
    std::uint64_t start = 0;
    std::uint64_t piece = kSafeAdvice;
  };

  void beat() {
    entrance_.status().beat_ms = coarse_now_ms();
    heart_.start(std::chrono::milliseconds(kBeatMs));
    switchboard_.tidy();
    dustbin_.empty();
    for (auto& [name, device] : devices_) device.tidy();
    if (++beats_ % kBeatsBetweenSurveys == 0) forget_routes();
    publish_routes();
  }

  void forget_routes() {
    routes_.clear();
    entrance_.forget_devices();
  }

  void publish_routes() {
    // To be observed, small reads must be shown to us too.
    const bool observing = premises_.options.mode == Mode::kObserve;
    for (const auto& [number, route] : routes_) {
      DeviceState state = DeviceState::kIgnored;
      if (route.device != nullptr) {
        state = observing || route.device->busy() ? DeviceState::kBusy : DeviceState::kIdle;
      }
      entrance_.publish(number, state);
    }
  }

  void answer(CallerId id, const Reply& reply) {
    refused_ += reply.answer == Answer::kRefused ? 1 : 0;
    ignored_ += reply.answer == Answer::kIgnored ? 1 : 0;
    switchboard_.answer(id, bytes_in(reply));
  }

  void take(RequestServer::Call call) {
    std::shared_ptr<File> file = File::borrow(call.descriptor);
    dustbin_.add(std::move(call.descriptor));
    const Request& request = call.request;
    if (request.verb == Verb::kRead && file != nullptr) return sort(call, std::move(file));
    if (request.verb == Verb::kStats) return report(call.id);
    if (request.verb != Verb::kSetMode || request.mode > static_cast<int>(Mode::kObserve) ||
        (call.user != 0 && call.user != ::geteuid())) {
      return answer(call.id, {});
    }
    entrance_.status().mode = premises_.options.mode = static_cast<Mode>(request.mode);
    rocketnet::log(rocketnet::LogLevel::kInfo,
                   fmt::format("the mode is now {}", name_of(premises_.options.mode)));
    publish_routes();
    report(call.id);
  }

  void sort(const RequestServer::Call& call, std::shared_ptr<File> file) {
    const Request& request = call.request;
    const Route route = route_of(*file);
    if (route.device == nullptr || request.offset >= file->size() || request.length == 0 ||
        !(route.understood || prefetches(premises_.options.mode)) || !passes_path_filter(*file) ||
        file->holds_lock()) {
      file.reset();  // Before the answer, after which the caller may count on its own close.
      answer(call.id, {.answer = Answer::kIgnored});
    } else if (!file->is_readable()) {
      answer(call.id, advice_for(request));
    } else {
      const Range range{request.offset,
                        request.offset + std::min(request.length, file->size() - request.offset)};
      route.device->serve({call.id, call.user, std::move(file), range,
                           std::max(request.run, range.size()), route.start, route.piece});
    }
    publish_routes();
  }

  /// For a file that the shim must fetch alone, in no order and in windows of one size.
  [[nodiscard]] Reply advice_for(const Request& request) const {
    const Options& options = premises_.options;
    if (!prefetches(options.mode)) return {.answer = Answer::kIgnored};
    const std::uint64_t end = request.offset + std::min(request.length, kLargestNeed);
    if (request.run <= options.small_read) {
      return {.answer = Answer::kFetchAlone, .granted = {request.offset, end}};
    }
    const std::uint64_t window =
        options.window != 0 ? options.window : std::min(kUsualWindow, options.max_window);
    return {.answer = Answer::kFetchAlone,
            .granted = {round_down(request.offset, kGranule), round_up(end, window)}};
  }

  [[nodiscard]] bool passes_path_filter(const File& file) const {
    const std::vector<std::string>& folders = premises_.options.paths;
    if (folders.empty()) return true;
    const std::string path = file.path();
    return std::any_of(folders.begin(), folders.end(),
                       [&](const std::string& folder) { return lies_below(path, folder); });
  }

  Route route_of(const File& file) {
    if (const auto known = routes_.find(file.device()); known != routes_.end())
      return known->second;
    if (routes_.size() == Status::kDevices) forget_routes();
    return routes_[file.device()] = survey(file);
  }

  Route survey(const File& file) {
    const Options& options = premises_.options;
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
            .understood = true,
            .start = volume->start,
            .piece = std::clamp<std::uint64_t>(std::bit_floor(volume->largest_advice), 64 << 10,
                                               kLargestPiece)};
  }

  Device* device_named(const std::string& name, std::size_t disks) {
    if (devices_.size() == kMaxDevices && !devices_.contains(name)) return nullptr;
    try {
      const auto [entry, is_new] = devices_.try_emplace(name, premises_, disks);
      if (is_new) rocketnet::log(rocketnet::LogLevel::kInfo, "serving the device " + name);
      return &entry->second;
    } catch (const std::exception& error) {  // No thread or descriptor is to be had just now.
      rocketnet::log(rocketnet::LogLevel::kWarning,
                     fmt::format("leaving the device {} alone for now: {}", name, error.what()));
      return nullptr;
    }
  }

  void report(CallerId id) {
    Report report{.mode = static_cast<std::uint64_t>(premises_.options.mode),
                  .ignored = ignored_,
                  .refused = refused_ + switchboard_.refused()};
    std::size_t count = 0;
    for (const auto& [name, device] : devices_) {
      Report::Device& entry = report.devices[count++];
      name.copy(entry.name.data(), entry.name.size());
      entry.counters = device.counters();
    }
    switchboard_.answer(
        id, bytes_in(report).first(kReportHeaderBytes + count * sizeof(Report::Device)));
  }

  SocketFiles entrance_;
  DeferredCloser dustbin_;
  DeviceContext premises_;
  std::map<std::string, Device> devices_;
  std::map<dev_t, Route> routes_;
  RequestServer
      switchboard_;  ///< After the devices, so that callers go before a disk is waited for.
  rocketnet::Timer heart_;
  std::uint64_t beats_ = 0;
  std::uint64_t ignored_ = 0;
  std::uint64_t refused_ = 0;
};

Reception::Reception(rocketnet::Worker& worker, const Door& door, const Options& options) {
  must(check_options(options));
  dispatcher_ = std::make_unique<Dispatcher>(worker, door, options);
}

Reception::~Reception() = default;

bool Reception::has_users() const { return dispatcher_->has_users(); }

}  // namespace libception
