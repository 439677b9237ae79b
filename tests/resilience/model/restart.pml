/* A restart of a whole store from its disks, as docs/resilience-disks.md describes it, for one key.
 *
 * Node 0 is the home, and 1 and 2 are its followers. The key goes to the first DEPTH of those; the
 * others hear only how far the log has got. Its value is the number of its last change. Any node
 * may return with an empty disk, or with a copy from any earlier moment.
 *
 * - With at most DEPTH such nodes, the key returns with every committed change.
 * - With more, it does that or is lost, if etcd or a good disk can know that the others are old.
 *
 * Each switch removes a safeguard:
 *   NO_HOME_SYNC, NO_FOLLOWER_SYNC  a change commits before it is on that disk
 *   NO_CHECK_HOME, NO_CHECK_FOLLOWER  that disk is not compared with the others
 *   NO_TERM    etcd does not know the last term of each disk
 *   NO_BEHIND  a follower whose role was vacant counts as in sync
 *   NO_WAIT    the home goes on without a follower that is slow to return
 */

#define NODES 3
#define CHANGES 3
#define TERMS 2

typedef Disk {
  byte term; /* 0 if it is empty */
  byte through;
  byte committed
};

Disk disk[NODES], copy[NODES];
byte heard[NODES], heard_committed[NODES]; /* In memory */
byte term = 1, committed;
bool vacant, behind; /* The role of follower 1 */

bool good[NODES];
byte i, spoiled, known_committed, result;
bool evident, witnessed;

#ifdef NO_HOME_SYNC
#define home_has true
#else
#define home_has (disk[0].through == heard[0])
#endif
#ifdef NO_FOLLOWER_SYNC
#define has(n) (n > DEPTH || heard[n] == heard[0])
#else
#define has(n) (n > DEPTH || disk[n].through == heard[0])
#endif

inline hear(n) { heard[n] = heard[0]; heard_committed[n] = committed }
inline sync(n) { disk[n].through = heard[n]; disk[n].committed = heard_committed[n] }
inline assign(to, from) {
  to.term = from.term; to.through = from.through; to.committed = from.committed
}

inline come_back(n) {
  if
  :: n == 1 && behind -> spoiled++
  :: else ->
    if
    :: witnessed = witnessed || disk[n].committed == committed
    :: spoiled++; disk[n].term = 0; disk[n].through = 0; disk[n].committed = 0
    :: spoiled++; assign(disk[n], copy[n]); evident = evident && copy[n].term < term
    fi
  fi;
#ifdef NO_TERM
  good[n] = disk[n].term != 0;
#else
  good[n] = disk[n].term == term;
#endif
#ifndef NO_BEHIND
  good[n] = good[n] && !(n == 1 && behind);
#endif
#ifdef NO_WAIT
  if
  :: n > 0 -> good[n] = false
  :: true
  fi
#endif
}

inline take_over() {
  known_committed = 0;
  for (i : 0 .. NODES - 1) {
    known_committed =
      (good[i] && disk[i].committed > known_committed -> disk[i].committed : known_committed)
  }
#ifndef NO_CHECK_HOME
  good[0] = good[0] && disk[0].through >= known_committed;
#endif
#ifndef NO_CHECK_FOLLOWER
  for (i : 1 .. NODES - 1) { good[i] = good[i] && (i > DEPTH || disk[i].through >= known_committed) }
#endif
  /* The first good disk lists the key, and any change that may be uncommitted is completed. */
  result = 255;
  for (i : 0 .. DEPTH) { result = (good[i] && result == 255 -> disk[i].through : result) }
  for (i : 0 .. DEPTH) {
    result = (good[i] && disk[i].through > disk[i].committed && disk[i].through > result
              -> disk[i].through : result)
  }
}

active proctype store() {
  bool not_lost = true, not_older = true;
  for (i : 0 .. NODES - 1) { disk[i].term = 1; copy[i].term = 1 }
end:
  do
  :: d_step { !vacant && heard[0] == committed && committed < CHANGES ->
      heard[0]++; heard_committed[0] = committed }
  :: d_step { !vacant -> hear(1) }
  :: d_step { hear(2) }
  :: d_step { sync(0) }
  :: d_step { !vacant -> sync(1) }
  :: d_step { sync(2) }
  :: d_step { home_has && (vacant || has(1)) && has(2) -> committed = heard[0] }
  :: d_step { !vacant -> vacant = true; behind = true }
  :: d_step { for (i : 0 .. NODES - 1) { assign(copy[i], disk[i]) }; i = 0 }
  :: atomic {
      spoiled = 0; evident = true; witnessed = false;
      come_back(0); come_back(1); come_back(2);
      d_step {
        take_over();
        not_lost = result != 255 || spoiled > DEPTH;
        not_older = result >= committed || (spoiled > DEPTH && !evident && !witnessed);
        assert(not_lost);
        assert(not_older);
      }
      if
      :: result == 255 || result < committed || term == TERMS -> break
      :: else ->
        d_step { /* The store repairs itself. */
          term++; committed = result; vacant = false; behind = false;
          for (i : 0 .. NODES - 1) {
            heard[i] = result; heard_committed[i] = result; disk[i].term = term; sync(i);
            good[i] = false
          }
          i = 0; spoiled = 0; result = 0; known_committed = 0; evident = false; witnessed = false
        }
      fi
    }
  od
}
