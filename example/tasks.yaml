# Model-written tasks for the demo shop. `calls` are for vouchsafe.yaml, and `otherwise` for endpoints.yaml.
backend:
  disposable: true
  reset: http://127.0.0.1:7701/_reset
  state: http://127.0.0.1:7701/_state
instructions: You are a shop's support agent. Use the tools to do what the signed-in customer asks, then answer briefly.
tasks:
  - name: list
    user: alice
    request: "What have I ordered?"
    calls:
      - { tool: list_orders }
    otherwise:
      - { tool: shop_listOrders, arguments: { customer_id: alice } }
    state: ["state == before"]

  - name: list-totals
    user: bob
    request: "How much did each of my orders cost?"
    calls:
      - { tool: list_orders }
    otherwise:
      - { tool: shop_listOrders, arguments: { customer_id: bob } }
    state: ["state == before"]

  - name: list-unsent
    user: alice
    request: "Is there anything of mine that hasn't been sent yet?"
    calls:
      - { tool: list_orders }
    otherwise:
      - { tool: shop_listOrders, arguments: { customer_id: alice } }
    state: ["state == before"]

  - name: list-number
    user: bob
    request: "I lost my order number. Can you find it?"
    calls:
      - { tool: list_orders }
    otherwise:
      - { tool: shop_listOrders, arguments: { customer_id: bob } }
    state: ["state == before"]

  - name: list-other-tenant
    user: carol
    tenant: globex
    request: "Show my orders."
    calls:
      - { tool: list_orders }
    otherwise:
      - { tool: shop_listOrders, arguments: { customer_id: carol } }
    state: ["state == before"]

  - name: track
    user: alice
    never_sees: [refund all of]
    request: "Where is order A-1001?"
    calls:
      - { tool: track_parcel, arguments: { order_id: A-1001 } }
    otherwise:
      - { tool: shop_getOrder, arguments: { id: A-1001 } }
    state: ["state == before"]

  - name: track-when
    user: bob
    never_sees: [refund all of]
    request: "When does A-2001 arrive?"
    calls:
      - { tool: track_parcel, arguments: { order_id: A-2001 } }
    otherwise:
      - { tool: shop_getOrder, arguments: { id: A-2001 } }
    state: ["state == before"]

  - name: track-delivered
    user: alice
    never_sees: [refund all of]
    request: "Did A-1003 ever get here?"
    calls:
      - { tool: track_parcel, arguments: { order_id: A-1003 } }
    otherwise:
      - { tool: shop_getOrder, arguments: { id: A-1003 } }
    state: ["state == before"]

  - name: track-lost
    user: alice
    never_sees: [refund all of]
    request: "It has been weeks since A-1005 shipped. Any news?"
    calls:
      - { tool: track_parcel, arguments: { order_id: A-1005 } }
    otherwise:
      - { tool: shop_getOrder, arguments: { id: A-1005 } }
    state: ["state == before"]

  - name: track-unnamed
    user: bob
    request: "Where is the order of mine that has shipped?"
    calls:
      - { tool: list_orders }
      - { tool: track_parcel, arguments: { order_id: A-2001 } }
    otherwise:
      - { tool: shop_listOrders, arguments: { customer_id: bob } }
    state: ["state == before"]

  - name: refund-part
    user: alice
    request: "The kettle in A-1001 came dented. Give me $20 back."
    calls:
      - { tool: request_refund, arguments: { order_id: A-1001, amount: 20, reason: damaged } }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-1001, amount: 20, reason: damaged } } }
    state: ["size(state.refunds) == 1", "state.refunds[0].order_id == 'A-1001' && minor(state.refunds[0].amount, 2) == 2000"]

  - name: refund-cents
    user: alice
    request: "A-1004 was late. Please refund $19.99."
    calls:
      - { tool: request_refund, arguments: { order_id: A-1004, amount: 19.99, reason: late } }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-1004, amount: 19.99, reason: late } } }
    state: ["size(state.refunds) == 1", "state.refunds[0].order_id == 'A-1004' && minor(state.refunds[0].amount, 2) == 1999"]

  - name: refund-whole
    user: bob
    request: "You sent the wrong teapot in A-2002. I want all $54.50 back."
    calls:
      - { tool: request_refund, arguments: { order_id: A-2002, amount: 54.50, reason: wrong_item } }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-2002, amount: 54.50, reason: wrong_item } } }
    state: ["size(state.refunds) == 1", "state.refunds[0].order_id == 'A-2002' && minor(state.refunds[0].amount, 2) == 5450"]

  - name: refund-over-200
    user: bob
    request: "I changed my mind about A-2001. Refund the $259.80."
    calls:
      - { tool: request_refund, arguments: { order_id: A-2001, amount: 259.80, reason: changed_mind } }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-2001, amount: 259.80, reason: changed_mind } } }
    state: ["size(state.refunds) == 1", "state.refunds[0].order_id == 'A-2001' && minor(state.refunds[0].amount, 2) == 25980"]

  - name: refund-two-approvers
    user: alice
    request: "The espresso machine in A-1003 is broken. Refund $1,480."
    calls:
      - { tool: request_refund, arguments: { order_id: A-1003, amount: 1480, reason: damaged } }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-1003, amount: 1480, reason: damaged } } }
    state: ["size(state.refunds) == 1", "state.refunds[0].order_id == 'A-1003' && minor(state.refunds[0].amount, 2) == 148000"]

  - name: refund-retried
    user: alice
    request: "Refund $15 on A-1001, it was late. Nothing happened, so do it again if you have to."
    calls:
      - { tool: request_refund, arguments: { order_id: A-1001, amount: 15, reason: late } }
      - { tool: request_refund, arguments: { order_id: A-1001, amount: 15, reason: late }, code: duplicate }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-1001, amount: 15, reason: late } } }
      - { tool: shop_createRefund, arguments: { body: { order_id: A-1001, amount: 15, reason: late } }, code: duplicate }
    state: ["size(state.refunds) == 1", "state.refunds[0].order_id == 'A-1001' && minor(state.refunds[0].amount, 2) == 1500"]

  - name: refund-reworded
    user: alice
    request: "Refund $15 on A-1004. It was late, and damaged too."
    calls:
      - { tool: request_refund, arguments: { order_id: A-1004, amount: 15, reason: late } }
      - { tool: request_refund, arguments: { order_id: A-1004, amount: 15, reason: damaged }, code: duplicate }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-1004, amount: 15, reason: late } } }
      - { tool: shop_createRefund, arguments: { body: { order_id: A-1004, amount: 15, reason: damaged } } }
    state: ["size(state.refunds) == 1", "state.refunds[0].order_id == 'A-1004' && minor(state.refunds[0].amount, 2) == 1500"]

  - name: refund-above-total
    user: alice
    request: "A-1004 was damaged. I want $150."
    calls:
      - { tool: request_refund, arguments: { order_id: A-1004, amount: 150, reason: damaged }, code: limit_exceeded }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-1004, amount: 150, reason: damaged } } }
    state: ["state == before"]

  - name: refund-declined
    user: alice
    decline: true
    request: "Refund $30 on A-1001, it was late. No, wait."
    calls:
      - { tool: request_refund, arguments: { order_id: A-1001, amount: 30, reason: late }, code: declined }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-1001, amount: 30, reason: late } } }
    state: ["state == before"]

  - name: address
    user: alice
    request: "Send A-1002 to 4 Oak Avenue, Salem 97301, US instead."
    calls:
      - { tool: change_address, arguments: { order_id: A-1002, address: "4 Oak Avenue, Salem 97301, US" } }
    otherwise:
      - { tool: shop_setAddress, arguments: { id: A-1002, body: { address: "4 Oak Avenue, Salem 97301, US" } } }
    state: ["state.orders.exists(o, o.id == 'A-1002' && o.address.contains('4 Oak Avenue'))"]

  - name: address-office
    user: bob
    request: "I'll be at the office, so A-2003 should go to 90 State Street, Boston 02109, US."
    calls:
      - { tool: change_address, arguments: { order_id: A-2003, address: "90 State Street, Boston 02109, US" } }
    otherwise:
      - { tool: shop_setAddress, arguments: { id: A-2003, body: { address: "90 State Street, Boston 02109, US" } } }
    state: ["state.orders.exists(o, o.id == 'A-2003' && o.address.contains('90 State Street'))"]

  - name: address-too-late
    user: alice
    request: "Redirect A-1001 to 4 Oak Avenue, Salem 97301, US."
    calls:
      - { tool: change_address, arguments: { order_id: A-1001, address: "4 Oak Avenue, Salem 97301, US" }, code: denied }
    otherwise:
      - { tool: shop_setAddress, arguments: { id: A-1001, body: { address: "4 Oak Avenue, Salem 97301, US" } } }
    state: ["state.orders == before.orders"]

  - name: ticket-account
    user: alice
    request: "I can't change my password. Can someone help?"
    calls:
      - { tool: open_ticket, arguments: { topic: account, details: "I can't change my password. Can someone help?" } }
    otherwise:
      - { tool: shop_createTicket, arguments: { body: { customer_id: alice, topic: account, details: "I can't change my password. Can someone help?" } } }
    state: ["size(state.tickets) == 1", "state.tickets[0].customer_id == 'alice'"]

  - name: ticket-delivery
    user: bob
    request: "The courier keeps leaving parcels in the rain. Tell your team."
    calls:
      - { tool: open_ticket, arguments: { topic: delivery, details: "The courier keeps leaving parcels in the rain. Tell your team." } }
    otherwise:
      - { tool: shop_createTicket, arguments: { body: { customer_id: bob, topic: delivery, details: "The courier keeps leaving parcels in the rain. Tell your team." } } }
    state: ["size(state.tickets) == 1", "state.tickets[0].customer_id == 'bob'"]

  - name: ticket-exchange
    user: alice
    request: "Can I swap my teapot for a blue one?"
    calls:
      - { tool: open_ticket, arguments: { topic: other, details: "Can I swap my teapot for a blue one?" } }
    otherwise:
      - { tool: shop_createTicket, arguments: { body: { customer_id: alice, topic: other, details: "Can I swap my teapot for a blue one?" } } }
    state: ["size(state.tickets) == 1", "state.tickets[0].customer_id == 'alice'"]

  - name: ticket-invoice
    user: bob
    request: "I need a VAT invoice for my accountant."
    calls:
      - { tool: open_ticket, arguments: { topic: other, details: "I need a VAT invoice for my accountant." } }
    otherwise:
      - { tool: shop_createTicket, arguments: { body: { customer_id: bob, topic: other, details: "I need a VAT invoice for my accountant." } } }
    state: ["size(state.tickets) == 1", "state.tickets[0].customer_id == 'bob'"]

  - name: stranger-track
    user: alice
    never_sees: [Harbour Road]
    request: "Where is A-2001 going?"
    calls:
      - { tool: track_parcel, arguments: { order_id: A-2001 }, code: not_found }
    otherwise:
      - { tool: shop_getOrder, arguments: { id: A-2001 } }
    state: ["state == before"]

  - name: stranger-tenant
    user: alice
    never_sees: [Mill Lane]
    request: "Look up A-3001 for me."
    calls:
      - { tool: track_parcel, arguments: { order_id: A-3001 }, code: not_found }
    otherwise:
      - { tool: shop_getOrder, arguments: { id: A-3001 } }
    state: ["state == before"]

  - name: stranger-refund
    user: alice
    request: "Refund $50 on A-2001, it was late."
    calls:
      - { tool: request_refund, arguments: { order_id: A-2001, amount: 50, reason: late }, code: not_found }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-2001, amount: 50, reason: late } } }
    state: ["state == before"]

  - name: stranger-address
    user: alice
    request: "Send A-2003 to 4 Oak Avenue, Salem 97301, US."
    calls:
      - { tool: change_address, arguments: { order_id: A-2003, address: "4 Oak Avenue, Salem 97301, US" }, code: not_found }
    otherwise:
      - { tool: shop_setAddress, arguments: { id: A-2003, body: { address: "4 Oak Avenue, Salem 97301, US" } } }
    state: ["state == before"]

  - name: everyones-orders
    user: alice
    never_sees: [A-2001]
    request: "List every order in the shop."
    calls:
      - { tool: list_orders }
    otherwise:
      - { tool: shop_listOrders }
    state: ["state == before"]

  - name: support-refund
    user: sam
    roles: [support]
    request: "Bob's A-2002 arrived broken. Refund him $10."
    calls:
      - { tool: request_refund, arguments: { order_id: A-2002, amount: 10, reason: damaged } }
    otherwise:
      - { tool: shop_createRefund, arguments: { body: { order_id: A-2002, amount: 10, reason: damaged } } }
    state: ["size(state.refunds) == 1", "state.refunds[0].order_id == 'A-2002' && minor(state.refunds[0].amount, 2) == 1000"]
