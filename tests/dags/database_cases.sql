SELECT id, :note AS note FROM orders WHERE id >= {{ params.low }};
