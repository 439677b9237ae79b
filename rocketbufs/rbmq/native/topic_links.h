#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rbmq/native/client.h"
#include "rbmq/native/protocol.h"
#include "rbmq/native/redialing_link.h"

namespace rbmq::internal::native {

/// How often a client that is held up looks at how long that has lasted. It counts these ticks and
/// not the time, so that a pause in polling does not make it give up.
inline constexpr Duration kPatienceTick = std::chrono::milliseconds(500);
inline constexpr Duration kLongestRetryDelay = std::chrono::milliseconds(250);

/// The address by which a client that was given `given` is to call a broker that advertises
/// `advertised`. One that was given only encrypted addresses follows to no other.
/// Errors: kDenied.
[[nodiscard]] Result<std::string> address_to_follow(std::string_view given,
                                                    std::string_view advertised);

/// A client's connections for one topic, and what they have told it of the partitions' leaders.
///
/// Brokers announce each change. A leader that is stopped or cut off cannot announce its successor,
/// so in a cluster it stays connected to a second broker. It belongs to its worker.
class TopicLinks {
 public:
  class Peer;

  /// Its calls must not destroy the links.
  class Owner {
   public:
    virtual ~Owner() = default;

    /// `layout` or the result of `route` may have changed.
    virtual void on_routes() = 0;
    /// Returns false if the message breaks the protocol, which ends that connection.
    [[nodiscard]] virtual bool on_message(Peer& peer, Message type, const Head& head,
                                          Bytes payload) = 0;
    /// The connection of a peer that `route` may have given has ended.
    virtual void on_lost(Peer& peer) = 0;
    /// The topic is gone, or was never found. All connections have ended.
    virtual void on_failed(const Error& why) = 0;
    virtual void on_room(Peer& /*peer*/) {}
    virtual void on_completed(Peer& /*peer*/) {}
  };

  /// One broker. It lives as long as the links.
  class Peer final : public RedialingLink {
   public:
    Peer(TopicLinks& links, BrokerId id, std::string address);

    /// Counts from 0.
    [[nodiscard]] std::size_t index() const { return index_; }

   private:
    friend class TopicLinks;

    void call();
    void on_up() override;
    void on_down(const Error& why) override;
    void on_rested() override;
    [[nodiscard]] Duration longest_rest() const override;
    void on_message(std::uint16_t type, Bytes head, Bytes payload) override;
    void on_room() override;
    void on_completed(rocketnet::Ticket ticket) override;
    void on_stalled(bool stalled) override;

    TopicLinks& links_;
    const std::size_t index_;
    BrokerId id_;
    std::string address_;
    bool alive_ = true;
    std::size_t partitions_ = 0;  ///< As many as it has shown.
    bool verified_ = false;  ///< It has shown that it is the right broker, with the right topic.
    bool needed_ = false;    ///< `route` has been asked for it since it began to lead.
  };

  /// `needed` is the client's right. `budget` is for `MessageLink::Options`. It and `owner` must
  /// outlive the links.
  TopicLinks(Worker& worker, ClientSetup setup, std::string topic, rocketnet::Right needed,
             rocketnet::internal::ByteBudget* budget, Owner& owner);

  [[nodiscard]] const ClientSetup& setup() const { return setup_; }
  [[nodiscard]] const std::string& topic() const { return topic_; }
  /// It has no partitions until the topic has been found. Its brokers are left out.
  [[nodiscard]] const Layout& layout() const { return layout_; }

  /// Whether it has heard of more than one broker.
  [[nodiscard]] bool is_cluster() const { return peers_.size() > 1; }

  /// The partition's leader, if it is connected. If not, `on_routes` follows once that may be so.
  [[nodiscard]] Peer* route(std::uint32_t partition);
  /// Connects to more brokers, in case those that it has heard are out of touch.
  void ask_around();
  /// Ends all connections for good, with no callback.
  void close();

  /// What has most recently held the client up.
  [[nodiscard]] Error hindrance() const;
  void set_hindrance(std::optional<Error> why) { hindrance_ = std::move(why); }
  /// The error of a client that has waited for `give_up_after` in vain.
  [[nodiscard]] Error out_of_patience() const;

 private:
  [[nodiscard]] Peer& seed() const { return *peers_.front(); }
  [[nodiscard]] Peer* find(BrokerId id) const;
  [[nodiscard]] bool has_verified_peer(const Peer* besides) const;
  void keep_connected(std::size_t wanted);
  void keep_connected();
  void on_down(Peer& peer, const Error& why);
  void on_layout(Peer& peer, Bytes payload);
  [[nodiscard]] bool verify(Peer& peer, const Layout& layout);
  void merge(const Layout& layout);
  void give_up(const Error& why);

  Worker& worker_;
  const ClientSetup setup_;
  const std::string topic_;
  const rocketnet::Right needed_right_;
  const MessageLink::Options link_options_;
  Owner& owner_;
  const Time first_call_deadline_;
  Layout layout_;
  /// What the broker at the given address advertised when it was last reached there.
  std::string seed_advertised_;
  std::optional<Error> hindrance_;
  bool closed_ = false;
  rocketnet::Timer first_layout_;
  std::vector<std::unique_ptr<Peer>> peers_;  ///< The first is for the given address.
};

}  // namespace rbmq::internal::native
