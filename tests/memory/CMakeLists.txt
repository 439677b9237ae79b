rocket_test(memory SHARDS 2
            SOURCES region_test.cc planning_test.cc measured_node.cc growth_test.cc eviction_test.cc
            LIBRARIES nessie_test_support)
