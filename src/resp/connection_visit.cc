// How a command reaches the clients that other workers of its port serve.

#include "resp/connection.h"
#include "server/worker_group.h"

namespace rocketnet::resp {
namespace {

using internal::StreamServer;

std::vector<std::string> visit_own_clients(const StreamServer& server,
                                           const Connection::Visit& visit) {
  std::vector<std::string> texts;
  for (const auto& [id, connection] : server.connections()) {
    if (auto text = visit(static_cast<Connection&>(*connection))) texts.push_back(std::move(*text));
  }
  return texts;
}

}  // namespace

struct Connection::OpenVisit {
  OpenVisit(Connection& owner, Answer its_answer, std::vector<std::string> own_texts)
      : connection(owner),
        answer(its_answer),
        texts(std::move(own_texts)),
        servers_left(owner.redis_.listener().servers().size() - 1),
        deadline(owner.redis_.worker(), [&owner] { owner.end_visit(); }) {}

  void add(const std::vector<std::string>& more) {
    texts.insert(texts.end(), more.begin(), more.end());
    if (--servers_left == 0) connection.end_visit();
  }

  Connection& connection;
  const Answer answer;
  std::vector<std::string> texts;
  std::size_t servers_left;
  Timer deadline;
};

void Connection::visit_clients(const Visit& visit, Answer answer) {
  constexpr std::size_t kUsualTextBytes = 256;
  std::vector<std::string> own_texts = visit_own_clients(redis_, visit);
  if (redis_.listener().servers().size() == 1) return answer(reply(), own_texts);

  expect_reply(redis_.listener().open_connections() * kUsualTextBytes);
  visit_ = std::make_shared<OpenVisit>(*this, answer, std::move(own_texts));
  visit_->deadline.start(internal::WorkerGroup::kHealthTimeout);
  // A task that finds a queue full is lost, and then the deadline ends the command.
  const auto run = [visit, home = &redis_, open = std::weak_ptr(visit_)](StreamServer& server) {
    (void)home->submit([open, texts = visit_own_clients(server, visit)](StreamServer&) {
      if (const auto waiting = open.lock()) waiting->add(texts);
    });
  };
  for (StreamServer* const server : redis_.listener().servers()) {
    if (server != &redis_) (void)server->submit(run);
  }
}

void Connection::end_visit() {
  const std::shared_ptr<OpenVisit> ended = std::exchange(visit_, nullptr);
  if (ended->servers_left == 0) {
    ended->answer(reply(), ended->texts);
  } else {
    reply().error("ERR one of the port's threads does not answer; it is stuck or overloaded");
  }
  finish();
}

}  // namespace rocketnet::resp
