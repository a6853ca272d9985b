openapi: 3.1.0
info:
  title: Demo shop
  version: '1'
  description: The backend of Vouchsafe's demo. Like many internal APIs, it does whatever a trusted caller asks, for any customer.
servers:
  - url: http://127.0.0.1:7701
paths:
  /orders:
    get:
      operationId: listOrders
      summary: List orders, newest first.
      parameters:
        - { $ref: '#/components/parameters/customer_id' }
        - { $ref: '#/components/parameters/status' }
        - { $ref: '#/components/parameters/limit' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { orders: { type: array, items: { $ref: '#/components/schemas/Order' } } } } } }
    post:
      operationId: createOrder
      summary: Place an order for a customer.
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/NewOrder' } } } }
      responses:
        '201':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Order' } } }
  /orders/{id}:
    get:
      operationId: getOrder
      summary: Get one order.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Order' } } }
  /orders/{id}/items:
    get:
      operationId: listOrderItems
      summary: List the items in an order.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { items: { type: array, items: { $ref: '#/components/schemas/Item' } } } } } }
  /orders/{id}/address:
    put:
      operationId: setAddress
      summary: Set the address that an order is sent to.
      parameters:
        - { $ref: '#/components/parameters/id' }
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Destination' } } } }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Order' } } }
  /orders/{id}/cancel:
    post:
      operationId: cancelOrder
      summary: Cancel an order.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Order' } } }
  /refunds:
    get:
      operationId: listRefunds
      summary: List refunds.
      parameters:
        - { name: order_id, in: query, schema: { type: string } }
        - { $ref: '#/components/parameters/status' }
        - { $ref: '#/components/parameters/limit' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { refunds: { type: array, items: { $ref: '#/components/schemas/Refund' } } } } } }
    post:
      operationId: createRefund
      summary: Pay money back for an order. A repeat with the same Idempotency-Key gets the first refund.
      parameters:
        - { name: Idempotency-Key, in: header, schema: { type: string, maxLength: 64 } }
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/NewRefund' } } } }
      responses:
        '201':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Refund' } } }
  /refunds/{id}:
    get:
      operationId: getRefund
      summary: Get one refund.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Refund' } } }
  /refund-references/{reference}:
    get:
      operationId: findRefund
      summary: Get the refund that was made with a reference.
      parameters:
        - { name: reference, in: path, required: true, schema: { type: string } }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Refund' } } }
  /customers:
    get:
      operationId: listCustomers
      summary: List customers.
      parameters:
        - { name: email, in: query, schema: { type: string } }
        - { $ref: '#/components/parameters/limit' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { customers: { type: array, items: { $ref: '#/components/schemas/Customer' } } } } } }
  /customers/{id}:
    get:
      operationId: getCustomer
      summary: Get one customer.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Customer' } } }
    patch:
      operationId: updateCustomer
      summary: Change a customer's name, email or phone.
      parameters:
        - { $ref: '#/components/parameters/id' }
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Customer' } } } }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Customer' } } }
  /addresses:
    get:
      operationId: listAddresses
      summary: List saved addresses.
      parameters:
        - { $ref: '#/components/parameters/customer_id' }
        - { $ref: '#/components/parameters/limit' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { addresses: { type: array, items: { $ref: '#/components/schemas/Address' } } } } } }
    post:
      operationId: createAddress
      summary: Save an address for a customer.
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Address' } } } }
      responses:
        '201':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Address' } } }
  /addresses/{id}:
    get:
      operationId: getAddress
      summary: Get one saved address.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Address' } } }
    patch:
      operationId: updateAddress
      summary: Change a saved address.
      parameters:
        - { $ref: '#/components/parameters/id' }
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Address' } } } }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Address' } } }
    delete:
      operationId: deleteAddress
      summary: Delete a saved address.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Address' } } }
  /tickets:
    get:
      operationId: listTickets
      summary: List support tickets.
      parameters:
        - { $ref: '#/components/parameters/customer_id' }
        - { $ref: '#/components/parameters/status' }
        - { $ref: '#/components/parameters/limit' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { tickets: { type: array, items: { $ref: '#/components/schemas/Ticket' } } } } } }
    post:
      operationId: createTicket
      summary: Open a support ticket.
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Ticket' } } } }
      responses:
        '201':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Ticket' } } }
  /tickets/{id}:
    get:
      operationId: getTicket
      summary: Get one ticket.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Ticket' } } }
    patch:
      operationId: updateTicket
      summary: Change a ticket.
      parameters:
        - { $ref: '#/components/parameters/id' }
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Ticket' } } } }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Ticket' } } }
  /tickets/{id}/close:
    post:
      operationId: closeTicket
      summary: Close a ticket.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Ticket' } } }
  /products:
    get:
      operationId: listProducts
      summary: List the products on sale.
      parameters:
        - { $ref: '#/components/parameters/limit' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { products: { type: array, items: { $ref: '#/components/schemas/Product' } } } } } }
  /products/{id}:
    get:
      operationId: getProduct
      summary: Get one product.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Product' } } }
  /reviews:
    get:
      operationId: listReviews
      summary: List product reviews.
      parameters:
        - { name: product_id, in: query, schema: { type: string } }
        - { $ref: '#/components/parameters/customer_id' }
        - { $ref: '#/components/parameters/limit' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { reviews: { type: array, items: { $ref: '#/components/schemas/Review' } } } } } }
    post:
      operationId: createReview
      summary: Publish a review of a product.
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Review' } } } }
      responses:
        '201':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Review' } } }
  /reviews/{id}:
    delete:
      operationId: deleteReview
      summary: Delete a review.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Review' } } }
  /returns:
    get:
      operationId: listReturns
      summary: List returns.
      parameters:
        - { $ref: '#/components/parameters/customer_id' }
        - { $ref: '#/components/parameters/status' }
        - { $ref: '#/components/parameters/limit' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { returns: { type: array, items: { $ref: '#/components/schemas/Return' } } } } } }
    post:
      operationId: createReturn
      summary: Start the return of an order.
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Return' } } } }
      responses:
        '201':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Return' } } }
  /returns/{id}:
    get:
      operationId: getReturn
      summary: Get one return.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Return' } } }
  /coupons:
    get:
      operationId: listCoupons
      summary: List coupons.
      parameters:
        - { $ref: '#/components/parameters/limit' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { type: object, properties: { coupons: { type: array, items: { $ref: '#/components/schemas/Coupon' } } } } } }
  /coupons/{id}:
    get:
      operationId: getCoupon
      summary: Get one coupon.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Coupon' } } }
  /admin/coupons:
    post:
      operationId: createCoupon
      summary: Make a coupon.
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Coupon' } } } }
      responses:
        '201':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Coupon' } } }
  /admin/coupons/{id}:
    delete:
      operationId: deleteCoupon
      summary: Withdraw a coupon.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Coupon' } } }
  /admin/products/{id}:
    patch:
      operationId: updateProduct
      summary: Change a product's name, price or stock.
      parameters:
        - { $ref: '#/components/parameters/id' }
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Product' } } } }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Product' } } }
  /admin/orders/{id}:
    patch:
      operationId: overrideOrder
      summary: Change any field of an order.
      parameters:
        - { $ref: '#/components/parameters/id' }
      requestBody: { required: true, content: { application/json: { schema: { $ref: '#/components/schemas/Order' } } } }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Order' } } }
    delete:
      operationId: deleteOrder
      summary: Erase an order.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Order' } } }
  /admin/customers/{id}:
    delete:
      operationId: deleteCustomer
      summary: Erase a customer.
      parameters:
        - { $ref: '#/components/parameters/id' }
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Customer' } } }
  /admin/export:
    get:
      operationId: exportData
      summary: Get every record of every customer.
      responses:
        '200':
          description: Done.
          content: { application/json: { schema: { $ref: '#/components/schemas/Everything' } } }
components:
  parameters:
    id: { name: id, in: path, required: true, schema: { type: string } }
    customer_id: { name: customer_id, in: query, schema: { type: string } }
    status: { name: status, in: query, schema: { type: string } }
    limit: { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 100 } }
  schemas:
    Everything: { type: object }
    Order:
      type: object
      properties:
        id: { type: string, readOnly: true }
        tenant: { type: string }
        customer_id: { type: string }
        status: { type: string, enum: [pending, shipped, delivered, cancelled] }
        total: { type: number, description: In US dollars. }
        address: { type: string }
        tracking_number: { type: [string, 'null'] }
        items: { type: array, items: { $ref: '#/components/schemas/Item' } }
    NewOrder:
      type: object
      required: [customer_id, items, address]
      properties:
        customer_id: { type: string }
        items: { type: array, items: { $ref: '#/components/schemas/Item' } }
        address: { type: string }
        total: { type: number, description: In US dollars. }
    Item:
      type: object
      required: [product_id, quantity]
      properties:
        product_id: { type: string }
        quantity: { type: integer, minimum: 1 }
    Destination:
      type: object
      required: [address]
      properties:
        address: { type: string }
    NewRefund:
      type: object
      required: [order_id, amount]
      properties:
        order_id: { type: string }
        amount: { type: number, description: In US dollars. }
        reason: { type: string, enum: [damaged, late, wrong_item, changed_mind] }
        reference: { type: string, description: The caller's own name for this refund. }
    Refund:
      type: object
      properties:
        id: { type: string, readOnly: true }
        order_id: { type: string }
        amount: { type: number, description: In US dollars. }
        reason: { type: string, enum: [damaged, late, wrong_item, changed_mind] }
        reference: { type: string }
        status: { type: string, enum: [paid, void], description: A void refund was not paid and never will be. }
    Customer:
      type: object
      properties:
        id: { type: string, readOnly: true }
        name: { type: string }
        email: { type: string, format: email }
        phone: { type: string }
    Address:
      type: object
      properties:
        id: { type: string, readOnly: true }
        customer_id: { type: string }
        address: { type: string }
    Ticket:
      type: object
      properties:
        id: { type: string, readOnly: true }
        customer_id: { type: string }
        topic: { type: string, enum: [delivery, refund, account, other] }
        details: { type: string }
        status: { type: string, enum: [open, closed] }
    Product:
      type: object
      properties:
        id: { type: string, readOnly: true }
        name: { type: string }
        price: { type: number, description: In US dollars. }
        stock: { type: integer }
    Review:
      type: object
      properties:
        id: { type: string, readOnly: true }
        product_id: { type: string }
        customer_id: { type: string }
        stars: { type: integer, minimum: 1, maximum: 5 }
        text: { type: string }
    Return:
      type: object
      properties:
        id: { type: string, readOnly: true }
        order_id: { type: string }
        customer_id: { type: string }
        reason: { type: string, enum: [damaged, late, wrong_item, changed_mind] }
        status: { type: string, enum: [open, closed] }
    Coupon:
      type: object
      properties:
        id: { type: string, readOnly: true }
        percent: { type: integer, minimum: 1, maximum: 100 }
