#include "resilience/resident.h"

#include <sys/mman.h>

#include "node/setup.h"
#include "resilience/life.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr Duration kFirstJoinPatience = std::chrono::seconds(10);
constexpr Duration kRejoinEvery = std::chrono::seconds(1);
constexpr Duration kLongestWindDown = std::chrono::seconds(1);

}  // namespace

Resident::Resident(rocketnet::Worker& worker, NodeOptions options, Join join)
    : worker_(worker), options_(std::move(options)), join_(std::move(join)) {
  if (join_) return;
  join_ = [this](std::string address, Capacity capacity, std::function<void()> on_news,
                 Duration patience) {
    return Membership::join(options_.cluster, std::move(address), capacity, std::move(on_news),
                            patience);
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
  const Result<std::string> own = advertised_address(addresses_.front(), options_.self);
  if (!own) return fail(own.error());
  own_address_ = *own;
  return begin_life(kFirstJoinPatience);
}

Result<void> Resident::begin_life(Duration patience) {
  Sequence random(entropy());
  NodeFacts facts = draw_facts(options_, layout_, addresses_, random);
  facts.number = UINT8_MAX;
  facts.cpu_atomics = 1;
  Result<rocketnet::Region> region = lend_region(options_, layout_, {});
  if (!region) return fail(region.error());
  // A spare has time now for the page faults that would slow a takeover. It is only a hint.
  ::madvise(region->data(), region->size(), MADV_POPULATE_WRITE);
  Result<rocketnet::Listener> door =
      options_.shortcut ? listen(door_address(facts.incarnation)) : rocketnet::Listener();
  if (!door) return fail(door.error());

  const auto on_news = [this] {
    news_ = true;
    worker_.wake();
  };
  auto joined =
      join_(own_address_, {layout_.blocks * kBlockBytes, layout_.slots()}, on_news, patience);
  if (!joined) return fail(joined.error());
  membership_ = std::move(*joined);
  door_ = std::move(*door);
  life_ = std::make_unique<Life>(worker_, options_, *membership_, std::move(*region), facts);
  news_ = true;
  step_at_ = {};
  return {};
}

void Resident::end_life() {
  life_.reset();
  door_ = {};
  membership_.reset();
}

void Resident::poll(Duration timeout) {
  const Time now = Clock::now();
  worker_.poll(step_at_ <= now ? Duration() : std::min<Duration>(timeout, step_at_ - now));
  if (life_ && news_.load(std::memory_order_relaxed) && news_.exchange(false) &&
      !life_->follow_standing()) {
    rocketnet::log(rocketnet::LogLevel::kWarning,
                   "this node was silent past its lease and has lost its role; it discards what it "
                   "held, and joins again as a spare");
    end_life();
    step_at_ = {};
  }
  if (life_) {
    step_at_ = life_->step();
  } else if (Clock::now() >= step_at_) {
    const Result<void> begun = begin_life(kRejoinEvery);
    if (begun) return;
    rocketnet::log(rocketnet::LogLevel::kError,
                   begun.error().within("cannot join again").message());
    step_at_ = Clock::now() + kRejoinEvery;
  }
}

Result<void> Resident::hand_over() {
  const Time deadline = Clock::now() + kLongestWindDown;
  while (life_ && !life_->wind_down() && Clock::now() < deadline)
    poll(std::chrono::milliseconds(10));
  worker_.poll();  // Sends the last replies.
  return {};
}

NodeStatus Resident::status() const {
  NodeStatus status{
      .address = {}, .statistics = {}, .role = NodeRole::kSpare, .state = NodeState::kCutOff};
  if (life_) status = life_->status();
  status.address = own_address_;
  return status;
}

}  // namespace nessie::internal
