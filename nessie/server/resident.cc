#include "server/resident.h"

#include <sys/mman.h>

#include "cluster/addresses.h"
#include "rocketnet/log.h"
#include "server/life.h"
#include "server/setup.h"

namespace nessie::internal {
namespace {

constexpr Duration kFirstJoinTimeout = std::chrono::seconds(10);
constexpr Duration kRejoinEvery = std::chrono::seconds(1);
constexpr Duration kMaxWindDown = std::chrono::seconds(5);

/// Fills in what the user has left to us.
ClusterOptions complete(const NodeOptions& options) {
  ClusterOptions cluster = options.cluster;
  cluster.accept_loss = cluster.accept_loss || options.evict;
  if (cluster.scheme || cluster.redundant_nodes == 0) return cluster;
  const auto losses =
      static_cast<std::uint8_t>(std::min(cluster.redundant_nodes, Catalogue::kMaxExtra));
  // A parity of one value is no smaller than a copy, and is more work.
  cluster.scheme = cluster.data_nodes == 1
                       ? Scheme::replicated(static_cast<std::uint8_t>(losses + 1))
                       : Scheme::coded(static_cast<std::uint8_t>(cluster.data_nodes), losses);
  return cluster;
}

void log_default_scheme(const ClusterOptions& options, Scheme actual) {
  const std::string text = "the store's default scheme is " + to_string(actual);
  if (options.scheme.value_or(actual) == actual) {
    return rocketnet::log(rocketnet::LogLevel::kInfo, text);
  }
  rocketnet::log(rocketnet::LogLevel::kWarning,
                 text + ", since --scheme only founds a store; `nessie scheme default` changes it");
}

}  // namespace

Resident::Resident(rocketnet::Worker& worker, NodeOptions options, Join join)
    : worker_(worker), options_(std::move(options)), join_(std::move(join)) {
  if (join_) return;
  join_ = [this](std::string address, Capacity capacity, std::function<void()> on_news,
                 Duration timeout) {
    return join_membership(worker_, complete(options_), std::move(address), capacity,
                           std::move(on_news), timeout);
  };
}

Resident::~Resident() { end_life(); }

Result<std::unique_ptr<Resident>> Resident::start(rocketnet::Worker& worker,
                                                  const NodeOptions& options, Join join) {
  std::unique_ptr<Resident> resident(new Resident(worker, options, std::move(join)));
  return resident->open().map([&] { return std::move(resident); });
}

Result<rocketnet::Listener> Resident::listen(const std::string& address) {
  const auto accept = [this](rocketnet::Connection connection) {
    if (life_) life_->accept(std::move(connection));
  };
  return worker_.listen(address, accept, {.network = options_.network});
}

Result<void> Resident::open() {
  if (!options_.peers.empty()) {
    return fail(Errc::kInvalidArgument, "with --etcd the nodes find each other; leave --peers out");
  }
  const Result<Layout> layout = plan_layout(options_);
  if (!layout) return fail(layout.error());
  layout_ = *layout;
  for (const std::string& address : options_.listen) {
    Result<rocketnet::Listener> listener = listen(address);
    if (!listener) return fail(listener.error());
    addresses_.push_back(listener->address());
    listeners_.push_back(std::move(*listener));
  }
  const Result<std::string> own =
      rocketnet::cluster::advertised_address(addresses_.front(), options_.self);
  if (!own) return fail(own.error());
  own_address_ = *own;
  if (auto begun = begin_join(kFirstJoinTimeout); !begun) return begun;
  while (joining()) worker_.poll(Duration::max());
  return begin_life().map([this] {
    log_default_scheme(options_.cluster,
                       membership_->standing()->cluster_config.catalogue.default_scheme);
  });
}

Result<void> Resident::begin_join(Duration timeout) {
  Random random(worker_.random_seed());
  NodeInfo facts = draw_facts(options_, layout_, addresses_, random);
  facts.number = UINT8_MAX;
  facts.cpu_atomics = 1;
  Result<rocketnet::Region> region = lend_region(options_, layout_, {});
  if (!region) return fail(region.error());
  // A spare has time now for the page faults that would slow a takeover. It is only a hint.
  if (worker_.environment() == nullptr)
    ::madvise(region->data(), region->size(), MADV_POPULATE_WRITE);
  Result<rocketnet::Listener> door =
      options_.shortcut ? listen(door_address(facts.incarnation)) : rocketnet::Listener();
  if (!door) return fail(door.error());

  const auto on_news = [this] { news_ = true; };
  auto joined =
      join_(own_address_, {layout_.blocks * kBlockBytes, layout_.slots()}, on_news, timeout);
  if (!joined) return fail(joined.error());
  membership_ = std::move(*joined);
  door_ = std::move(*door);
  region_ = std::move(*region);
  facts_ = facts;
  return {};
}

bool Resident::joining() const {
  const Result<void> joined = membership_->joined();
  return !joined && joined.error().code() == Errc::kWouldBlock;
}

Result<void> Resident::begin_life() {
  if (auto joined = membership_->joined(); !joined) return joined;
  life_ = std::make_unique<Life>(worker_, options_, *membership_, std::exchange(region_, {}),
                                 facts_, own_address_);
  news_ = true;
  step_at_ = {};
  return {};
}

void Resident::end_life() {
  life_.reset();
  door_ = {};
  region_ = {};
  membership_.reset();
}

void Resident::poll(Duration timeout) {
  const Time now = worker_.now();
  worker_.poll(step_at_ <= now ? Duration() : std::min<Duration>(timeout, step_at_ - now));
  if (life_ && std::exchange(news_, false) && !life_->follow_standing()) {
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   "this node was silent or unreachable past its lease and has lost its role; it "
                   "discards what it "
                   "held, and joins again as a spare");
    end_life();
    step_at_ = {};
  }
  if (life_) {
    if (draining_) life_->depart();
    step_at_ = life_->step();
  } else if (draining_) {
    end_life();
    step_at_ = Time::max();
  } else if (membership_ ? !joining() : worker_.now() >= step_at_) {
    step_at_ = Time::max();
    const Result<void> begun = membership_ ? begin_life() : begin_join(kRejoinEvery);
    if (begun) return;
    rocketnet::log(rocketnet::LogLevel::kError,
                   begun.error().within("cannot join again").message());
    end_life();
    step_at_ = worker_.now() + kRejoinEvery;
  }
}

Result<void> Resident::drain() {
  // This may be called from a worker's handler, so `poll` starts the departure.
  draining_ = true;
  return life_ ? life_->drain_progress() : Result<void>();
}

Result<void> Resident::hand_over() {
  draining_ = true;
  if (!life_) return {};
  Departure& departure = life_->depart();
  departure.hurry();
  step_at_ = {};
  const Time deadline = worker_.now() + kMaxWindDown;
  while (!departure.progress() && worker_.now() < deadline) poll(std::chrono::milliseconds(10));
  worker_.poll();  // Sends the last replies.
  return departure.outcome();
}

Result<void> Resident::check_health() const {
  return life_ ? life_->check_health() : fail(out_of_touch());
}

Result<void> Resident::check_ready() const {
  return life_ ? life_->check_ready() : fail(out_of_touch());
}

NodeStatus Resident::status() const {
  NodeStatus status{
      .address = {}, .statistics = {}, .role = NodeRole::kSpare, .state = NodeState::kCutOff};
  if (life_) status = life_->status();
  status.address = own_address_;
  return status;
}

}  // namespace nessie::internal
