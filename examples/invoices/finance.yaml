queues:
  invoices: {description: Waiting to be paid}
calendars:
  office: {start: 2026-01-01, end: 2035-12-31, country: DE}
triggers:
  payments: {type: queue, flow: pay, queue: invoices, per_job: 100, group: payers}
  month-end: {type: time, flow: report, at: "18:00", timezone: Europe/Berlin, calendar: office, working_day: last}
