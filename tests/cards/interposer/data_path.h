#pragma once

// The replacements for a context's operations, and their bookkeeping.

#include "cards/interposer/objects.h"

namespace rocket::cards {

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused);
int post_recv(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** refused);
int post_srq_recv(ibv_srq* srq, ibv_recv_wr* first, ibv_recv_wr** refused);
int poll_cq(ibv_cq* cq, int capacity, ibv_wc* completions);
int req_notify_cq(ibv_cq* cq, int solicited_only);

/// Takes the buffer that `completion` used off the count. Returns false if it was not a receive.
bool retire_receive(Objects& objects, ibv_context* context, const ibv_wc& completion);

/// Takes all of a queue's buffers off the count.
void retire_all(Receives& receives);

}  // namespace rocket::cards
