rocket_test(storage THREADED SOURCES crash_test.cc journal_test.cc stream_test.cc)
