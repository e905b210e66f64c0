# An NVFlare project file. Put in your own names, then run: fedward provision project.yml --out kits
# Keep the project's name: it names the root CA.
api_version: 3
name: example_federation

participants:
  # The server's name must be the one that sites dial.
  - name: server.example.org
    type: server
    org: coordinator
    fed_learn_port: 8002

  # A site declines every job until its policy has a budget, or else allow_without_privacy.
  # This one's admin will choose, in the kit's local/fedward.yaml.
  - name: hospital-a
    type: client
    org: hospital_a

  # `fedward` seeds that file in a new kit. It is then the site's own to change.
  - name: hospital-b
    type: client
    org: hospital_b
    # fedward:
    #   policy: {unit: patient, epsilon: 8}
    # Or, for a site that takes jobs without differential privacy:
    # fedward:
    #   policy: {allow_without_privacy: true}
    # Only such a site can also let jobs bring their own code:
    # accept_code: true

  - name: lead@example.org
    type: admin
    org: coordinator
    role: project_admin

builders:
  - path: nvflare.lighter.impl.workspace.WorkspaceBuilder
  - path: nvflare.lighter.impl.static_file.StaticFileBuilder
    args: {config_folder: config}
  - path: nvflare.lighter.impl.cert.CertBuilder
    args: {root_valid_days: 3650}
  - path: fedward.flare.kit.builder.FedwardBuilder
  - path: nvflare.lighter.impl.signature.SignatureBuilder
