/* A resize, as docs/resizing-design.md describes it, for one key.
 *
 * The key's value counts its writes. It goes from an old home to a new one, which has a follower.
 * The old home's view of etcd lags, copies are delayed and sent again, the attempt backs off once,
 * and each home may fail. Every read must give the last acknowledged write.
 *
 * Each switch removes a safeguard:
 *   NO_CHANGES  a key that has been copied is not copied again
 *   NO_FREEZE   the old home serves until it sees the switch
 *   NO_LEASES   it does not wait for its read leases
 *   NO_DRAIN    it does not wait for a transaction that holds the key
 *   NO_NUMBERS  the new home takes a copy that has been overtaken
 *   NO_CONFIRM  the old home does not wait for the new one's follower
 *   NO_EPOCH    the attempt outlasts a change of role
 *   NO_STEPS    a report from before the back-off counts
 * REACH asserts that the new home never serves, to show that it does.
 */

#define WRITES 3
#define SENDS 4
#define COPYING 0
#define DRAINING 1
#define FROZEN 2
#define NOTHING 255

/* etcd */
bool attempt = true, switched;
byte step, report = NOTHING;

/* The old home */
byte old_value, seen_step, number, awaited;
bool seen_attempt = true, seen_switch, dirty = true, confirmed, leased, held;

/* The new home, and the copies on their way to it */
byte new_value = NOTHING, follower_value = NOTHING, last_number;
byte sent_value[SENDS + 1];
bool in_flight[SENDS + 1];

byte latest;

#define phase (seen_attempt -> seen_step % 3 : COPYING)
#ifdef NO_FREEZE
#define serves (!seen_switch)
#else
#define serves (!seen_switch && phase != FROZEN)
#endif

inline write_at_old_home() {
  latest++;
  old_value = latest;
#ifndef NO_CHANGES
  dirty = true;
  confirmed = false;
#endif
}

inline check_read(value) {
  linearizable = value == latest;
  assert(linearizable);
}

inline deliver(n) {
  in_flight[n] = false;
  if
#ifndef NO_NUMBERS
  :: n <= last_number
#endif
  :: switched
  :: else ->
    new_value = sent_value[n];
    last_number = n;
    awaited = (awaited == n -> 0 : awaited);
  fi;
  sent_value[n] = 0;
}

#ifdef NO_LEASES
#define leases_ended true
#else
#define leases_ended (!leased)
#endif
#ifdef NO_DRAIN
#define drained true
#else
#define drained (!held)
#endif
#ifdef NO_CONFIRM
#define stored true
#else
#define stored (follower_value == new_value)
#endif
#ifdef NO_EPOCH
#define holds true
#else
#define holds attempt
#endif
#ifdef NO_STEPS
#define reported (report != NOTHING && (report == step || report == FROZEN))
#else
#define reported (report == step)
#endif

active proctype store() {
  bool linearizable = true, unreached = true;
end:
  do
  /* Clients of the old home */
  :: d_step { serves && !held && latest < WRITES -> write_at_old_home() }
  :: d_step { serves && phase == COPYING && !held && latest < WRITES -> held = true }
  :: d_step { held -> held = false; write_at_old_home() }
  :: d_step { serves && !leased -> leased = true }
  :: d_step { leased -> leased = false }
  :: d_step { leased -> check_read(old_value) }

  /* The copying */
  :: d_step { seen_attempt && dirty && awaited == 0 && number < SENDS ->
      number++; awaited = number; dirty = false;
      in_flight[number] = true; sent_value[number] = old_value }
  :: d_step { awaited != 0 -> awaited = 0; dirty = true }
  :: d_step { in_flight[1] -> deliver(1) }
  :: d_step { in_flight[2] -> deliver(2) }
  :: d_step { in_flight[3] -> deliver(3) }
  :: d_step { in_flight[4] -> deliver(4) }
  :: d_step { follower_value != new_value -> follower_value = new_value }
  :: d_step { phase == FROZEN && !dirty && awaited == 0 && stored -> confirmed = true }

  /* The old home reads etcd, and reports */
  :: d_step { seen_step = step; seen_attempt = attempt; seen_switch = switched }
  :: d_step { seen_attempt &&
      (phase == COPYING || (phase == DRAINING && drained) ||
       (phase == FROZEN && confirmed && leases_ended)) -> report = seen_step }

  /* Any node changes the configuration */
  :: d_step { holds && !switched && reported && step % 3 != FROZEN -> step++ }
  :: d_step { holds && !switched && reported && step % 3 == FROZEN -> switched = true }
  :: d_step { attempt && !switched && (step == DRAINING || step == FROZEN) -> step = 3 }
  /* A successor has the old home's key, and none of its promises. Its record stays in etcd. */
  :: d_step { attempt && !switched && !leased -> attempt = false; seen_attempt = false }

  /* The new home */
  :: d_step { switched ->
#ifdef REACH
      unreached = false; assert(unreached);
#endif
      check_read(new_value) }
  :: d_step { switched && latest < WRITES -> latest++; new_value = latest; follower_value = latest }
  :: d_step { switched -> new_value = follower_value }
  od
}
