#include "replication/member/peers.h"

#include <algorithm>
#include <functional>

namespace nessie::internal {
namespace {

constexpr Duration kProbeTimeout = std::chrono::seconds(1);

bool same_members(const MembershipView& a, const MembershipView& b) {
  return std::ranges::equal(a.config.roles, b.config.roles, {}, &Role::since, &Role::since) &&
         std::ranges::equal(a.present, b.present, {}, &Member::id, &Member::id);
}

Task<std::optional<Member>> ask_condition(PeerClient& peer, ProbeRequest request) {
  const MemberId expected = peer.holder().holder;
  const Result<std::string> reply = co_await peer.ask(request, Bytes(), kProbeTimeout);
  std::optional<Member> member = reply ? decode_member(*reply) : std::nullopt;
  if (member && member->id != expected) member.reset();
  co_return member;
}

}  // namespace

Peers::Peers(NodeContext& context) : context_(context), role_peers_(context.config().groups) {
  for (unsigned group = 0; group < role_peers_.size(); ++group) {
    role_peers_[group].resize(context.config().roles.size());
    for (auto& peer : role_peers_[group]) peer = std::make_unique<PeerClient>(context, group);
  }
}

void Peers::note_leaving(unsigned role) {
  for (const RolePeers& peers : role_peers_) peers[role]->note_leaving();
}

template <class Visit>
void Peers::for_each_peer(Visit visit) const {
  for (const RolePeers& peers : role_peers_) {
    for (const auto& peer : peers) {
      if (!peer->vacant()) visit(*peer);
    }
  }
  for (const auto& [id, peer] : others_) visit(*peer);
}

void Peers::watch_all() {
  all_ = true;
  followed_.reset();
  follow_view();
}

void Peers::follow_view() {
  const MembershipView& view = *context_.view;
  // Most views only renew the last, and the work below is quadratic in the members.
  const auto last = std::exchange(followed_, context_.view);
  if (last && same_members(*last, view)) return;
  const MemberId self = context_.membership.id();
  const auto watched = [&](MemberId id) {
    return id != self && !view.retired && (all_ || watches(view.config, self, id));
  };
  const Role nobody;
  for (unsigned role = 0; role < view.config.roles.size(); ++role) {
    const Role& held = view.config.roles[role];
    const Role& followed = held.holder == 0 || watched(held.holder) ? held : nobody;
    for (const RolePeers& peers : role_peers_) peers[role]->follow(followed);
  }
  // Nobody else would notice that the address of a store's only node leads nowhere.
  const bool alone = view.present.size() == 1 && !all_ && !view.retired;
  const auto wanted = [&](MemberId id) {
    if (id == self) return alone;
    return view.is_present(id) && !view.config.role_of(id) && watched(id);
  };
  std::erase_if(others_, [&](const auto& entry) {
    if (!wanted(entry.first)) entry.second->follow({});
    return entry.second->vacant();
  });
  for (const Member& member : view.present) {
    if (!wanted(member.id) || others_.contains(member.id)) continue;
    (others_[member.id] = std::make_shared<PeerClient>(context_, 0))
        ->follow({member.id, member.address});
  }
}

void Peers::tick(Time now) {
  for_each_peer([now](PeerClient& peer) { peer.tick(now); });
}

void Peers::check_heartbeat(Duration elapsed) {
  for_each_peer([elapsed](PeerClient& peer) { peer.check_heartbeat(elapsed); });
}

template <class Test>
std::vector<MemberId> Peers::members_where(Test test) const {
  std::vector<MemberId> members;
  for_each_peer([&](const PeerClient& peer) {
    const MemberId id = peer.holder().holder;
    if (std::invoke(test, peer) && std::ranges::count(members, id) == 0) members.push_back(id);
  });
  return members;
}

std::vector<MemberId> Peers::unreachable() const { return members_where(&PeerClient::unreachable); }
std::vector<MemberId> Peers::dead() const { return members_where(&PeerClient::dead); }
std::vector<MemberId> Peers::unheard() const {
  return members_where(std::not_fn(&PeerClient::answers));
}

Task<std::vector<Member>> Peers::probe_members(std::uint32_t flags) {
  const auto kept = others_;  // A member may go while it is being asked.
  const ProbeRequest request{{context_.membership.id(), context_.config().epoch}, flags};
  std::vector<Task<std::optional<Member>>> requests;
  for_each_peer([&](PeerClient& peer) {
    if (peer.group() == 0) requests.push_back(ask_condition(peer, request));
  });
  std::vector<Member> members;
  for (auto& asked : requests) {
    Task<std::optional<Member>> pending = std::move(asked);
    std::optional<Member> member = co_await std::move(pending);
    if (member) members.push_back(std::move(*member));
  }
  co_return members;
}

}  // namespace nessie::internal
