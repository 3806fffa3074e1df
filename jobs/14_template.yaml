# The coupled flame, declared. Its Compute sizes the job: two nodes, with one core on each.
#
#     longship workflow run jobs/14_template.yaml --input lewis=0.4
#     longship submit --wait jobs/14_template.yaml --input model=retrained.onnx
tosca_definitions_version: tosca_simple_yaml_1_3
topology_template:
  inputs:
    model: {type: string, default: 14_rate.onnx}  # a copy of the demo's network
    lewis: {type: float, default: 0.3, constraints: [{in_range: [0.2, 2]}]}
  node_templates:
    nodes:
      type: Compute
      capabilities:
        host: {properties: {num_cpus: 1, mem_size: 1 GB}}
        scalable: {properties: {default_instances: 2, max_instances: 2}}
    chemistry:
      type: longship.nodes.Programme
      properties:
        model: {get_input: model}
        inputs:
          T: {bounds: [280, 1900], scale: {standard: [1100, 500]}}
          Y: {bounds: [0, 0.015], scale: [{log: 1e-9}, {standard: [-12, 5]}]}
        outputs:
          rate: {bounds: [0, 1e5], scale: [log, {standard: [-5, 10]}]}
        bypass: [{field: T, below: 600, fill: {rate: 0}}]
    flame:
      type: longship.nodes.Solver
      properties: {function: 14_flame.py:burn, inputs: {lewis: {get_input: lewis}}}
      requirements: [{host: nodes}, {programme: chemistry}]
  outputs:
    speed: {type: float, value: {get_attribute: [flame, speed]}}
