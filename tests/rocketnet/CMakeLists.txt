rocket_test(contract SOURCES contract_test.cc lending_test.cc)
rocket_test(liveness SOURCES liveness_test.cc)
