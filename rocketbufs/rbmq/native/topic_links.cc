#include "rbmq/native/topic_links.h"

#include <fmt/core.h>

#include <algorithm>

#include "rbmq/common/service.h"
#include "rocketnet/address.h"
#include "rocketnet/log.h"

namespace rbmq::internal::native {
namespace {

constexpr std::size_t kPeersWhenHeldUp = 5;
constexpr std::size_t kMaxPeers = 8192;

/// Whether calling the same address again cannot help.
bool is_misconfiguration(const Error& why) {
  return why.code() == Errc::kInvalidArgument || why.code() == Errc::kDenied ||
         why.code() == Errc::kUnsupported || why.code() == Errc::kProtocol;
}

}  // namespace

Result<std::string> address_to_follow(std::string_view given, std::string_view advertised) {
  const auto is_encrypted = [](const rocketnet::Endpoint& one) { return one.encrypted(); };
  const auto known = rocketnet::parse_address(given);
  const auto offered = rocketnet::parse_address(advertised);
  if (!known || !offered || !std::ranges::all_of(*known, is_encrypted))
    return std::string(advertised);
  std::string address;
  for (const rocketnet::Endpoint& one : *offered) {
    if (one.encrypted())
      address.append(address.empty() ? "" : "|").append(rocketnet::to_string(one));
  }
  if (!address.empty()) return address;
  return fail(
      Errc::kDenied,
      fmt::format("the client was given only tls:// or srdma://, but a broker advertises {}; "
                  "give that broker such an address with --self",
                  rocketnet::quote(advertised)));
}

TopicLinks::Peer::Peer(TopicLinks& links, BrokerId id, std::string address)
    : RedialingLink(links.worker_, links.setup_.network, kNativeTag, links.link_options_),
      links_(links),
      index_(links.peers_.size()),
      id_(id),
      address_(std::move(address)) {}

void TopicLinks::Peer::call() {
  const Result<std::string> address = address_to_follow(links_.setup_.address, address_);
  if (address) return dial(*address);
  if (needed_) links_.hindrance_ = address.error();
}

void TopicLinks::Peer::on_up() {
  send_message(*link(), Message::kOpen, {.value = static_cast<std::int64_t>(links_.needed_right_)},
               rocketnet::bytes_of(links_.topic_));
}

void TopicLinks::Peer::on_down(const Error& why) { links_.on_down(*this, why); }

void TopicLinks::Peer::on_rested() {
  if (needed_) links_.owner_.on_routes();
  links_.keep_connected();
}

Duration TopicLinks::Peer::longest_rest() const {
  return needed_ || !links_.has_verified_peer(this) ? RedialingLink::longest_rest()
                                                    : std::chrono::seconds(5);
}

void TopicLinks::Peer::on_message(std::uint16_t type, Bytes head, Bytes payload) {
  const auto fields = rocketnet::internal::take<Head>(head);
  const auto message = static_cast<Message>(type);
  if (message == Message::kLayout) return links_.on_layout(*this, payload);
  if (!fields || !verified_ || fields->partition >= links_.layout_.partitions.size() ||
      !links_.owner_.on_message(*this, message, *fields, payload)) {
    drop(protocol_violation());
  }
}

void TopicLinks::Peer::on_room() { links_.owner_.on_room(*this); }

void TopicLinks::Peer::on_completed(rocketnet::Ticket /*ticket*/) {
  links_.owner_.on_completed(*this);
}

void TopicLinks::Peer::on_stalled(bool /*stalled*/) { links_.keep_connected(); }

TopicLinks::TopicLinks(Worker& worker, ClientSetup setup, std::string topic,
                       rocketnet::Right needed, rocketnet::internal::ByteBudget* budget,
                       Owner& owner)
    : worker_(worker),
      setup_(std::move(setup)),
      topic_(std::move(topic)),
      needed_right_(needed),
      link_options_{kMaxBatchBytes, budget},
      owner_(owner),
      first_call_deadline_(worker.deadline_after(setup_.first_call_for.value_or(Duration::max()))),
      first_layout_(worker, [this] { give_up(out_of_patience()); }) {
  peers_.push_back(std::make_unique<Peer>(*this, kNoBroker, setup_.address));
  first_layout_.start(std::max({setup_.give_up_after, setup_.network.hello_timeout,
                                setup_.first_call_for.value_or(Duration::zero())}));
  keep_connected();
}

TopicLinks::Peer* TopicLinks::find(BrokerId id) const {
  if (id == kNoBroker) return nullptr;
  const auto found =
      std::ranges::find_if(peers_, [&](const auto& peer) { return peer->id_ == id; });
  return found == peers_.end() ? nullptr : found->get();
}

bool TopicLinks::has_verified_peer(const Peer* besides) const {
  return std::ranges::any_of(
      peers_, [&](const auto& peer) { return peer->verified_ && peer.get() != besides; });
}

TopicLinks::Peer* TopicLinks::route(std::uint32_t partition) {
  if (closed_) return nullptr;
  Peer* const peer = find(layout_.partitions[partition].leader);
  if (peer == nullptr) {
    hindrance_ = Error(Errc::kRefused, "a partition has no leader; see `rbmq topic describe`");
    return nullptr;
  }
  if (!std::exchange(peer->needed_, true) && peer->is_resting()) peer->reset();
  if (peer->verified_) return partition < peer->partitions_ ? peer : nullptr;
  if (!peer->is_dialing() && !peer->is_resting()) peer->call();
  return nullptr;
}

void TopicLinks::keep_connected() { keep_connected(setup_.within_broker ? 1 : 2); }

void TopicLinks::ask_around() {
  if (!setup_.within_broker) keep_connected(kPeersWhenHeldUp);
}

void TopicLinks::keep_connected(std::size_t wanted) {
  if (closed_) return;
  const auto counts = [](const std::unique_ptr<Peer>& peer) {
    return peer->is_dialing() || (peer->link() != nullptr && !peer->link()->connection().stalled());
  };
  auto connected = static_cast<std::size_t>(std::ranges::count_if(peers_, counts));
  // With nobody to ask, what it last heard of who is alive may be out of date.
  const bool is_alone = !has_verified_peer(nullptr);
  for (const auto& peer : peers_) {
    if (connected >= wanted) return;
    const bool is_seed = peer.get() == &seed();
    if (peer->link() != nullptr || peer->is_dialing() || (!is_seed && peer->id_ == seed().id_) ||
        !(peer->alive_ || is_alone)) {
      continue;
    }
    peer->call();
    if (peer->is_dialing()) ++connected;
  }
}

void TopicLinks::on_down(Peer& peer, const Error& why) {
  const bool is_first_call = layout_.topic == 0;
  if (is_first_call && (is_misconfiguration(why) ||
                        (setup_.first_call_for && (why.code() != Errc::kRefused ||
                                                   worker_.now() >= first_call_deadline_)))) {
    return give_up(why);
  }
  // A connection that is cut for its credential is made again, since that may have been renewed.
  if (why.code() == Errc::kDenied && !setup_.within_broker && !peer.verified_ &&
      (peer.needed_ || &peer == &seed())) {
    return give_up(why);
  }
  if (peer.needed_ || is_first_call) hindrance_ = why;
  if (std::exchange(peer.verified_, false)) owner_.on_lost(peer);
  keep_connected();
}

void TopicLinks::on_layout(Peer& peer, Bytes payload) {
  const std::optional<Layout> layout = decode_layout(payload);
  if (!layout) return peer.drop(protocol_violation());
  if (!verify(peer, *layout)) return;
  first_layout_.cancel();
  if (&peer == &seed() && !peer.verified_) {
    peer.id_ = kNoBroker;
    // The given address may lead to another broker each time, and each needs only one connection.
    if (Peer* const twin = find(layout->sender); twin != nullptr) {
      twin->reset();
      if (std::exchange(twin->verified_, false)) owner_.on_lost(*twin);
    }
    peer.id_ = layout->sender;
  }
  peer.verified_ = true;
  peer.partitions_ = layout->partitions.size();
  merge(*layout);
  owner_.on_routes();
  keep_connected();
}

/// Unless it succeeds, it has ended the connection or all of them.
bool TopicLinks::verify(Peer& peer, const Layout& layout) {
  const bool is_seed = &peer == &seed();
  if (layout_.topic == 0) {
    if (layout.topic != 0) return true;
    give_up({Errc::kNotFound, fmt::format("there is no stored topic {}; make it with `rbmq topic "
                                          "create`",
                                          rocketnet::quote(topic_))});
    return false;
  }
  if (layout.cluster_id != layout_.cluster_id || (!is_seed && layout.sender != peer.id_)) {
    const Error why(Errc::kNotFound,
                    fmt::format("another broker than before answers at {}; check its data "
                                "directory, and the address that each broker advertises",
                                rocketnet::quote(peer.address_)));
    const auto is_same = [&](const auto& other) { return other->id_ == peer.id_; };
    std::ranges::all_of(peers_, is_same) ? give_up(why) : peer.drop(why);
    return false;
  }
  if (layout.topic == layout_.topic) return true;
  const Error why(Errc::kNotFound,
                  fmt::format("the topic {} was deleted{}", rocketnet::quote(topic_),
                              layout.topic == 0 ? "" : ", and another was made with its name"));
  // A broker that has never shown the topic may only be behind those that still do.
  peer.verified_ || !has_verified_peer(&peer) ? give_up(why) : peer.drop(why);
  return false;
}

void TopicLinks::merge(const Layout& layout) {
  layout_.cluster_id = layout.cluster_id;
  layout_.topic = layout.topic;
  layout_.max_batch_bytes = layout.max_batch_bytes;
  layout_.needs_keys = layout.needs_keys;
  layout_.is_internal = layout.is_internal;
  layout_.partitions.resize(std::max(layout_.partitions.size(), layout.partitions.size()));
  for (std::size_t i = 0; i < layout.partitions.size(); ++i) {
    Layout::Partition& known = layout_.partitions[i];
    const Layout::Partition& told = layout.partitions[i];
    if (told.epoch > known.epoch || (told.epoch == known.epoch && known.leader == kNoBroker))
      known = told;
  }
  for (const auto& peer : peers_) {
    peer->alive_ = false;
    peer->needed_ = peer->needed_ &&
                    std::ranges::find(layout_.partitions, peer->id_, &Layout::Partition::leader) !=
                        layout_.partitions.end();
  }
  for (const Layout::Broker& broker : layout.brokers) {
    if (broker.id == seed().id_) {
      if (seed().verified_) seed_advertised_ = broker.address;
      if (seed_advertised_ == broker.address) {
        seed().alive_ = broker.alive;
        continue;
      }
      seed().id_ = kNoBroker;  // It has moved.
    }
    Peer* peer = find(broker.id);
    if (peer == nullptr) {
      if (peers_.size() == kMaxPeers) continue;
      peer = peers_.emplace_back(std::make_unique<Peer>(*this, broker.id, "")).get();
    }
    peer->address_ = broker.address;
    peer->alive_ = broker.alive;
  }
}

void TopicLinks::close() {
  closed_ = true;
  first_layout_.cancel();
  for (const auto& peer : peers_) {
    peer->reset();
    peer->verified_ = false;
  }
}

void TopicLinks::give_up(const Error& why) {
  close();
  owner_.on_failed(why);
}

Error TopicLinks::hindrance() const {
  return hindrance_.value_or(
      Error(Errc::kPeerLost, "the broker does not answer; it may be stopped or overloaded"));
}

Error TopicLinks::out_of_patience() const {
  const Error cause = hindrance();
  // These two codes would tell a caller to try again.
  const bool is_passing = cause.code() == Errc::kTimeout || cause.code() == Errc::kWouldBlock;
  return {is_passing ? Errc::kPeerLost : cause.code(),
          fmt::format("gave up on the topic {}: {}", rocketnet::quote(topic_), cause.message())};
}

}  // namespace rbmq::internal::native
