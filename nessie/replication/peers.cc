#include "replication/peers.h"

#include <algorithm>
#include <functional>

namespace nessie::internal {
namespace {

constexpr Duration kSurveyTimeout = std::chrono::seconds(1);

bool same_members(const MembershipView& a, const MembershipView& b) {
  return std::ranges::equal(a.cluster_config.roles, b.cluster_config.roles, {}, &Role::since,
                            &Role::since) &&
         std::ranges::equal(a.present, b.present, {}, &Member::id, &Member::id);
}

Task<std::optional<Member>> ask_condition(PeerClient& line, ProbeRequest request) {
  const MemberId expected = line.holder().holder;
  const Result<std::string> reply = co_await line.ask(request, Bytes(), kSurveyTimeout);
  std::optional<Member> member = reply ? decode_member(*reply) : std::nullopt;
  if (member && member->id != expected) member.reset();
  co_return member;
}

}  // namespace

Peers::Peers(NodeContext& site) : site_(site), lines_(site.cluster_config().roles.size()) {
  for (auto& line : lines_) line = std::make_unique<PeerClient>(site);
}

template <class Visit>
void Peers::for_each_line(Visit visit) const {
  for (const auto& line : lines_) {
    if (!line->vacant()) visit(*line);
  }
  for (const auto& [id, line] : others_) visit(*line);
}

void Peers::watch_all() {
  all_ = true;
  followed_.reset();
  follow_standing();
}

void Peers::follow_standing() {
  const MembershipView& standing = *site_.standing;
  // Most standings only renew the last, and the work below is quadratic in the members.
  const auto last = std::exchange(followed_, site_.standing);
  if (last && same_members(*last, standing)) return;
  const MemberId self = site_.membership.id();
  const auto watched = [&](MemberId id) {
    return id != self && (all_ || watches(standing.cluster_config, self, id));
  };
  const Role nobody;
  for (unsigned role = 0; role < lines_.size(); ++role) {
    const Role& held = standing.cluster_config.roles[role];
    lines_[role]->follow(held.holder == 0 || watched(held.holder) ? held : nobody);
  }
  // Nobody else would notice that the address of a store's only node leads nowhere.
  const bool alone = standing.present.size() == 1 && !all_;
  const auto wanted = [&](MemberId id) {
    if (id == self) return alone;
    return standing.is_present(id) && !standing.cluster_config.role_of(id) && watched(id);
  };
  std::erase_if(others_, [&](const auto& entry) {
    if (!wanted(entry.first)) entry.second->follow({});
    return entry.second->vacant();
  });
  for (const Member& member : standing.present) {
    if (!wanted(member.id) || others_.contains(member.id)) continue;
    (others_[member.id] = std::make_shared<PeerClient>(site_))->follow({member.id, member.address});
  }
}

void Peers::tick(Time now) {
  for_each_line([now](PeerClient& line) { line.tick(now); });
}

void Peers::check_pulse(Duration elapsed) {
  for_each_line([elapsed](PeerClient& line) { line.check_pulse(elapsed); });
}

template <class Test>
std::vector<MemberId> Peers::members_where(Test test) const {
  std::vector<MemberId> members;
  for_each_line([&](const PeerClient& line) {
    if (std::invoke(test, line)) members.push_back(line.holder().holder);
  });
  return members;
}

std::vector<MemberId> Peers::unreachable() const { return members_where(&PeerClient::unreachable); }
std::vector<MemberId> Peers::dead() const { return members_where(&PeerClient::dead); }
std::vector<MemberId> Peers::unheard() const {
  return members_where(std::not_fn(&PeerClient::answers));
}

Task<std::vector<Member>> Peers::survey(std::uint32_t flags) {
  const auto kept = others_;  // A member may go while its line is being asked.
  const ProbeRequest request{{site_.membership.id(), site_.cluster_config().epoch}, flags};
  std::vector<Task<std::optional<Member>>> questions;
  for_each_line([&](PeerClient& line) { questions.push_back(ask_condition(line, request)); });
  std::vector<Member> members;
  for (auto& asked : questions) {
    Task<std::optional<Member>> question = std::move(asked);
    std::optional<Member> member = co_await std::move(question);
    if (member) members.push_back(std::move(*member));
  }
  co_return members;
}

}  // namespace nessie::internal
