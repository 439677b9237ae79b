// The `nessie` command: runs a node, or one operation on a store.

#include "commands.h"

int main(int argc, char** argv) {
  using namespace nessie::tool;
  return cli::run({"nessie",
                   "A key-value store whose clients need no server CPU",
                   {serve_command(), gateway_command(), check_command(), get_command(),
                    put_command(), del_command(), range_command(), table_command(), move_command(),
                    dump_command(), restore_command(), scheme_command(), accept_loss_command(),
                    resize_command(), retire_command(), status_command()}},
                  argc, argv);
}
