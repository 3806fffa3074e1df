tosca_definitions_version: tosca_simple_yaml_1_3

topology_template:
  inputs:
    unit: {type: string}
  node_templates:
    measure:
      type: longship.nodes.Task
      properties:
        command: [cat, reading]
    finish:
      type: longship.nodes.Task
      properties:
        function: steps.py:label
        inputs:
          text: {concat: [{get_attribute: [measure, stdout]}, " ", {get_input: unit}]}
          room: 2 kB
  outputs:
    label:
      value: {get_attribute: [finish, result]}
