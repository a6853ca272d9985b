data_dir: data
policy: policy.cedar

upstreams:
  shop:
    rest: http://127.0.0.1:7701
    openapi: shop.openapi.yaml
    trust: internal
    auth: call-token
    never: ["/admin/*"]
  carrier:
    mcp: http://127.0.0.1:7702/mcp

resources:
  order:
    fetch: { call: shop.getOrder, with: { id: id } }
    tenant: result.tenant
    owner: result.customer_id
    roles: [support] # may reach any order of their own tenant
    facts: { status: string }

tools:
  list_orders:
    description: Lists the user's own recent orders. Use it to find an order id. Not for parcel status.
    effect: read
    label: confidential
    steps:
      - { id: found, call: shop.listOrders, with: { customer_id: caller.user, limit: 20 } }
    returns: { each: found.orders, tenant: item.tenant, owner: item.customer_id, max: 20 }
    result:
      orders: "found.orders.map(o, {'order_id': o.id, 'status': o.status, 'total': o.total})"

  track_parcel:
    description: Tells where an order's parcel is. Use it once the order has shipped. Not for refunds.
    effect: read
    input:
      order_id: &order_id { type: string, pattern: "^A-[0-9]{4}$", description: "From list_orders, like A-1001." }
    resources: { order: args.order_id }
    steps:
      - { id: parcel, call: carrier.track, with: { tracking_number: order.tracking_number } }
    result: { status: parcel.status, eta: parcel.eta }
    output: # closed, so the carrier's words never reach the model
      status: { enum: [in_transit, out_for_delivery, delivered, lost] }
      eta: { type: string, format: date }
    optional: [eta]

  request_refund:
    description: Refunds all or part of an order. Use it once the user has named the order and amount. Not for exchanges.
    effect: critical
    summary: "'Refund $' + fixed(args.amount, 2) + ' on order ' + args.order_id"
    input:
      order_id: *order_id
      amount: { type: number, exclusiveMinimum: 0, multipleOf: 0.01, description: In US dollars. }
      reason: { enum: [damaged, late, wrong_item, changed_mind] }
    resources: { order: args.order_id }
    intent: [order_id, amount]
    limits:
      - { per: order, sum: args.amount, max: order.total }
      - { per: user, window: 24h, max: 3 }
      - { per: user, window: 24h, sum: args.amount, max: 200, over: { approve: finance } }
    steps:
      - id: refund
        call: shop.createRefund
        with:
          body: { order_id: args.order_id, amount: args.amount, reason: args.reason, reference: step.key }
        timeout: 10s
        recover:
          resend: { key: header.Idempotency-Key, within: 24h }
          lookup:
            call: shop.findRefund
            with: { reference: step.key }
            done: "result.status == 'paid'"
            not_applied: "result.status == 'void'"
    result: { refund_id: refund.id, status: refund.status }

  change_address:
    description: Changes where an order is sent. Use it before the order ships. Not for the account's own address.
    effect: critical
    input:
      order_id: *order_id
      address: { type: string, maxLength: 200, description: "Street, city, postcode and country." }
    resources: { order: args.order_id }
    steps:
      - call: shop.setAddress
        with: { id: args.order_id, body: { address: args.address } }
        undo: { call: shop.setAddress, with: { id: args.order_id, body: { address: order.address } } }

  open_ticket:
    description: Hands a problem to the support team. Use it when no other tool can help. Not for status checks.
    effect: write
    input:
      topic: { enum: [delivery, refund, account, other] }
      details: { type: string, maxLength: 2000, description: What the user needs. }
    steps:
      - call: shop.createTicket
        with: { body: { customer_id: caller.user, topic: args.topic, details: args.details } }
