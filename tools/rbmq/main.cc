#include "rbmq/commands.h"

int main(int argc, char** argv) {
  namespace tool = rbmq::tool;
  tool::BrokerArguments broker;
  tool::PubArguments pub;
  tool::SubArguments sub;
  tool::GroupArguments group;
  tool::StatsArguments stats;
  tool::TopicArguments topic;
  tool::TopicArguments retire;
  return rocket::cli::run(
      {"rbmq",
       "Publish and subscribe over shared memory, TCP and RDMA",
       {broker_command(broker), pub_command(pub), sub_command(sub), topic_command(topic),
        group_command(group), retire_command(retire), stats_command(stats)}},
      argc, argv);
}
