#include <fmt/core.h>

#include <list>

#include "base/codec.h"
#include "doctor/self_test_protocol.h"
#include "rocketnet/doctor.h"
#include "rocketnet/log.h"

namespace rocketnet {
namespace {

/// One connection to a `TrialServer`.
class Caller final : public ConnectionHandler {
 public:
  /// `callers` holds this object, which leaves it when the connection ends.
  Caller(Connection connection, std::list<Caller>& callers)
      : connection_(std::move(connection)), callers_(callers) {}

  void start() {
    connection_.set_handler(this);
    if (connection_.tag() != internal::kSelfTestTag) {
      return disconnect({Errc::kProtocol,
                         "this is `rocketnet serve`, which answers only "
                         "`rocketnet doctor`; check the address"});
    }
    const auto exposed = Region::create(internal::kSelfTestRegionBytes,
                                        {.atomic_domain = connection_.atomic_domain()})
                             .and_then([&](const Region& region) {
                               return connection_.expose(region, Access::kAll);
                             });
    if (!exposed) return disconnect(exposed.error());
    log(LogLevel::kInfo, "a trial from " + connection_.peer());
    answer(internal::encode(*exposed));
  }

 private:
  void on_message(Bytes message) override { answer(message); }
  void on_write(std::uint32_t imm, std::size_t bytes) override {
    answer(internal::encode(internal::SelfTestReceipt{imm, static_cast<std::uint32_t>(bytes)}));
  }
  void on_closed(const Error& why) override { disconnect(why); }

  // A self-test waits for each answer, so only a caller that is not one can fill the connection.
  void answer(Bytes message) {
    if (auto sent = connection_.post(Op::send(message)); !sent) disconnect(sent.error());
  }

  void disconnect(const Error& why) {
    if (why.code() != Errc::kClosed) {
      log(LogLevel::kWarning, fmt::format("{}: {}", connection_.peer(), why.message()));
    }
    connection_.close(why);
    callers_.remove_if([this](const Caller& caller) { return &caller == this; });
  }

  Connection connection_;
  std::list<Caller>& callers_;
};

}  // namespace

struct TrialServer::Impl {
  explicit Impl(Worker& owner) : worker(owner) {}

  Worker& worker;
  std::list<Caller> callers;
  std::vector<Listener> listeners;
};

TrialServer::TrialServer(Worker& worker) : impl_(std::make_unique<Impl>(worker)) {}

TrialServer::~TrialServer() = default;

Result<std::string> TrialServer::listen(std::string_view address, const ListenOptions& options) {
  const auto accept = [&callers = impl_->callers](Connection connection) {
    callers.emplace_back(std::move(connection), callers).start();
  };
  return impl_->worker.listen(address, accept, options).map([&](Listener listener) {
    return impl_->listeners.emplace_back(std::move(listener)).address();
  });
}

}  // namespace rocketnet
