rocket_test(contract SOURCES contract_test.cc)
